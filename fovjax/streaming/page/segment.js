/** @file Holds what has been fetched of one segment, and draws its frames. */

import { Track } from "./track.js";

/** @typedef {{level: number, init: ArrayBuffer, media: ArrayBuffer, track?: Track}} Part */

export class Segment {
  /** @type {Map<number | null, Part>} The parts by tile. The untiled picture's key is null. */
  parts = new Map();
  /** @type {import("./api.js").Plan | undefined} */
  plan;
  /** @type {number[]} The direction of the view when the plan was made. */
  plannedFor = [];
  /** The bits that the untiled stream would take for what has been fetched. */
  credit = 0;
  /** Whether a part has come that is not on the picture yet. */
  hasNews = false;

  /**
   * @param {import("./api.js").Video} video
   * @param {(error: Error) => void} error It is called if decoding fails.
   */
  constructor(video, error) {
    this.video = video;
    this.error = error;
  }

  /** Whether the parts cover the picture. */
  get isWhole() {
    return this.parts.has(null) || this.parts.size === this.video.tiles.length;
  }

  /**
   * Keep a part, in place of the one that its tile had.
   * @param {number | null} tile
   * @param {Part} [part] Without it, the tile is dropped.
   */
  put(tile, part) {
    this.parts.get(tile)?.track?.close();
    if (part) this.parts.set(tile, part);
    else this.parts.delete(tile);
    this.hasNews = true;
  }

  /**
   * Decode up to a frame, and draw it if it has no hole and every part that is shown has it ready.
   * A part that came late is left out until it has caught up.
   * @param {number} index The frame's index in the segment.
   * @param {CanvasRenderingContext2D} [picture] Without it, the frame is only made ready.
   * @returns {boolean} Whether it was drawn.
   */
  draw(index, picture) {
    const layers = [...this.parts].map(([tile, part]) => {
      part.track ??= new Track(part.init, part.media, this.error);
      return { tile, track: part.track, frame: part.track.frame(index) };
    });
    const { width, height, tiles } = this.video;
    const ready = layers.filter((x) => x.frame);
    const isWhole = ready.length >= tiles.length || ready.some((x) => x.tile === null);
    const isLate = layers.some((x) => !x.frame && (x.track.isShown || !index));
    if (!picture || isLate || !isWhole) return false;
    for (const { tile, track, frame } of layers.sort((a, b) => (a.tile ?? -1) - (b.tile ?? -1))) {
      const [x, y, w, h] = tile === null ? [0, 0, width, height] : tiles[tile];
      if (frame) picture.drawImage(frame, x, y, w, h);
      track.isShown ||= Boolean(frame);
    }
    this.hasNews = ready.length < layers.length;
    return true;
  }

  /** Release the decoders. The next `draw` starts them anew, so it may go back in time. */
  rewind() {
    for (const part of this.parts.values()) {
      part.track?.close();
      part.track = undefined;
    }
    this.hasNews = true;
  }
}
