/** @file Asks the server for each segment's plan, and fetches its files in time. */

import { bytes, call } from "./api.js";

const MARGIN = 0.8; // The share of the measured rate that a budget may take.

export class Fetcher {
  /** @type {Map<string, ArrayBuffer>} */
  #inits = new Map();
  #abort = new AbortController();
  /** The bits a second that the network has lately delivered. */
  throughput = Infinity;
  /** The most bits a second that the viewer allows. */
  rate = Infinity;
  /** The bits fetched, and those that the untiled stream would take for the plans' quality. */
  spent = { tiled: 0, untiled: 0 };

  /**
   * @param {string} url The video's address.
   * @param {import("./api.js").Video} video
   */
  constructor(url, video) {
    this.url = url;
    this.video = video;
  }

  /**
   * Plan a segment and fetch it, with the untiled picture first. What has not come within a
   * segment's length is given up, unless it is the smallest picture.
   * @param {import("./segment.js").Segment} segment
   * @param {number} index
   * @param {object} viewing The viewer's id and recent samples.
   */
  async fetch(segment, index, viewing) {
    const { segment_frames, frames, frame_rate, tiles } = this.video;
    const seconds = Math.min(segment_frames, frames - index * segment_frames) / frame_rate;
    const level = (/** @type {number | null} */ tile) => segment.parts.get(tile)?.level ?? -1;
    const { signal } = (this.#abort = new AbortController());
    const request = {
      ...viewing,
      segment: index,
      budget: seconds * Math.min(this.rate, MARGIN * this.throughput),
      have: tiles.map((_, tile) => level(tile)),
      have_untiled: level(null),
    };
    /** @type {import("./api.js").Plan} */
    const plan = await (await call(`${this.url}/plan`, request, signal)).json();
    const [began, before] = [performance.now(), this.spent.tiled];
    const limit = AbortSignal.timeout((1000 * segment_frames) / frame_rate);
    const inTime = AbortSignal.any([signal, limit]);
    try {
      for (const file of plan.fetch.filter((x) => x.tile === null)) {
        await this.#file(segment, file, file.level ? inTime : signal);
      }
      segment.plan = plan;
      plan.levels.forEach((x, tile) => x < 0 && level(tile) >= 0 && segment.put(tile));
      const own = plan.fetch.filter((x) => x.tile !== null);
      const fetching = Promise.allSettled(own.map((file) => this.#file(segment, file, inTime)));
      await Promise.race([fetching, new Promise((resolve) => setTimeout(resolve, 500 * seconds))]);
      if (!segment.isWhole) {
        // Tiles alone were planned, but some are slow or lost. The smallest picture fills the holes.
        const paths = { init: "0/init.mp4", media: `0/${index + 1}.m4s` };
        await this.#file(segment, { tile: null, level: 0, ...paths }, signal);
      }
      await fetching;
      signal.throwIfAborted();
    } catch (error) {
      if (signal.aborted || !limit.aborted || !(error instanceof DOMException)) throw error;
    } finally {
      // A plan that did not come whole is credited with no saving.
      const fetched = this.spent.tiled - before;
      const worth = fetched >= plan.bits ? plan.untiled_bits - segment.credit : fetched;
      segment.credit += Math.max(worth, 0);
      this.spent.untiled += Math.max(worth, 0);
    }
    if (!plan.fetch.length) return;
    // The estimate falls at once, and rises slowly.
    const measured = (1000 * (this.spent.tiled - before)) / (performance.now() - began + 1);
    this.throughput = Math.min(measured, (this.throughput + measured) / 2);
  }

  /** Give up the segment that is being fetched. */
  cancel() {
    this.#abort.abort();
  }

  /**
   * @param {import("./segment.js").Segment} segment
   * @param {import("./api.js").File} file
   * @param {AbortSignal} signal
   */
  async #file(segment, file, signal) {
    const get = (/** @type {string} */ path) => bytes(`${this.url}/dash/${path}`, signal);
    const known = this.#inits.get(file.init);
    const [init, media] = await Promise.all([known ?? get(file.init), get(file.media)]);
    this.#inits.set(file.init, init);
    this.spent.tiled += 8 * media.byteLength;
    segment.put(file.tile, { level: file.level, init, media });
  }
}
