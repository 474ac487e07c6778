"""From samples to windows: `Viewing` -> `Corpus` -> `Window`, and which windows to take."""
