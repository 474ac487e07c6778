# `make docs` builds the manual into site/. Any warning, such as a broken link, fails the build.
site_name: fovjax
site_description: Predict where a viewer of 360° video will look, 1 to 10 seconds ahead.
strict: true
use_directory_urls: false  # So that site/index.html opens from the disk, with no server.
hooks: [docs/hooks.py]  # It is why the paths under `nav` start at the repository's root.
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, CHANGELOG.md, fovjax, tfds_builders]

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from the network.
  navigation_depth: 3

validation:
  omitted_files: warn
  not_found: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # Read the source, and import nothing.
            docstring_style: google
            docstring_section_style: list
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false

nav:
  - README.md
  - Getting started:
      - docs/install.md
      - docs/tutorial_player.md
      - docs/tutorial_research.md
      - docs/glossary.md
  - Forecasting:
      - docs/commands.md
      - docs/api.md
      - docs/serving.md
      - docs/streaming.md
      - docs/traces.md
      - docs/playback.md
      - docs/onnx.md
      - docs/stablehlo.md
      - docs/model_card.md
  - Experiments:
      - docs/data.md
      - docs/configs.md
      - docs/outputs.md
      - docs/protocols.md
      - docs/saliency.md
      - docs/clusters.md
      - docs/kernels.md
      - docs/formats.md
  - Your own work:
      - docs/add_a_model.md
      - docs/inputs.md
      - docs/fit.md
      - docs/analysis.md
      - docs/predictions.md
      - docs/add_a_data_set.md
  - Evidence:
      - docs/results.md
      - docs/crowd.md
      - docs/later_papers.md
      - docs/benchmarks.md
      - docs/method.md
      - docs/differences.md
  - The code:
      - docs/reference.md
      - docs/contributing.md
      - CHANGELOG.md
