"""Takes a video from its file to a player: `fovjax tile` and `fovjax serve`.

1. `source` reads the video's pictures and sound, `encoding` encodes and measures one segment, and
   `dash` writes the segments as a tiled DASH stream.
2. `stream` is the record of that stream's sizes and errors, and plans its segments.
3. `connections` and `server` take the requests that `messages` defines. `site` answers them
   through `batching`, and `viewings` lets them join an audience.
4. `page/` is the player for a browser.
"""
