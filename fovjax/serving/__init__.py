"""Serves forecasts to a player, in Python or through a model exported to ONNX or StableHLO.

One forecast passes through these modules, in this order:

1. `session` collects a live viewer's samples in a `traces.live.LiveLog`, and `audience` holds the
   video's other viewers. `rosters` chooses among those who have finished, and `sharing` and
   `live_rosters` among the sessions that are still watching.
2. `predictor` takes the call, and runs the next three steps.
3. `requests` checks the arguments, and finds the samples that lead up to the forecast's time.
4. `packing` packs them and the other viewers into arrays, which become a `Window` on the device.
5. `outputs` runs the model on that window.
6. `prediction` presents the result. It computes tiles with `rows`, and `plans` makes its plans
   with `ladders` and `planning`. Parts of a second come from `forecasts.spans`, and seconds past
   the model's horizon from `later_seconds`.
"""
