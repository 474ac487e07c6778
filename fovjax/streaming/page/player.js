/** @file Runs a video's clock, which moves on only when the frame that is due has been drawn. */

import { Fetcher } from "./fetcher.js";
import { Segment } from "./segment.js";

const SAMPLE_MS = 100;
const MOST_SAMPLES = 120;
const LONGEST_STEP = 0.25; // In seconds. After a longer wait, playback goes on where it stood.
const TURN = 20; // A paused viewer who turns by so many degrees gets a new plan.

export class Player {
  /** @type {Map<number, Segment>} */
  segments = new Map();
  /** @type {number[][]} The viewer's recent video times, longitudes and latitudes. */
  samples = [];
  viewer = crypto.randomUUID();
  time = 0;
  isPaused = false;
  /** The frame that is on the picture. */
  shown = -1;
  /** What has gone wrong, for the viewer to read. */
  problem = "";
  /** The whole sphere, as the untiled picture with the tiles laid over it. */
  picture = document.createElement("canvas");
  #movedAt = performance.now();

  /**
   * @param {string} url The video's address.
   * @param {import("./api.js").Video} video
   * @param {{lon: number, lat: number}} view
   */
  constructor(url, video, view) {
    this.video = video;
    this.view = view;
    this.fetcher = new Fetcher(url, video);
    Object.assign(this.picture, { width: video.width, height: video.height });
    setInterval(() => this.#sample(), SAMPLE_MS);
  }

  /** The time of the last frame, in seconds. */
  get end() {
    return (this.video.frames - 1) / this.video.frame_rate;
  }

  /** The frame that is due. */
  get frame() {
    return Math.floor(this.time * this.video.frame_rate + 1e-6);
  }

  /** The index of the segment that is due. */
  get index() {
    return Math.floor(this.frame / this.video.segment_frames);
  }

  /** Whether the frame that is due has been missing for a while. */
  get isWaiting() {
    return performance.now() - this.#movedAt > 2000 * LONGEST_STEP;
  }

  /** The viewer's id and samples, as a request takes them. */
  get viewing() {
    this.#sample();
    return { viewer: this.viewer, samples: this.samples };
  }

  /** @param {number} time The video time to go to, in seconds. */
  seek(time) {
    [this.time, this.samples, this.shown] = [Math.min(Math.max(time, 0), this.end), [], -1];
    for (const segment of this.segments.values()) segment.rewind();
    this.fetcher.cancel();
  }

  /** Play or pause. Playing begins anew at the end, and after a fault. */
  toggle() {
    this.isPaused = !this.isPaused;
    if (this.isPaused || !(this.problem || this.time >= this.end)) return;
    this.problem = "";
    this.seek(this.time >= this.end ? 0 : this.time);
  }

  /** Draw the frame that is due if it is ready, move on, and return whether the picture changed. */
  tick() {
    const { frame, index } = this;
    const segment = this.segments.get(index);
    const context = this.picture.getContext("2d", { alpha: false }) ?? undefined;
    const isNew = frame !== this.shown || segment?.hasNews;
    const isDrawn = Boolean(isNew && segment?.draw(frame % this.video.segment_frames, context));
    if (isDrawn) this.shown = frame;
    if (frame !== this.shown) return false;
    this.segments.get(index + 1)?.draw(0);
    const now = performance.now();
    const step = this.isPaused ? 0 : Math.min((now - this.#movedAt) / 1000, LONGEST_STEP);
    [this.time, this.#movedAt] = [Math.min(this.time + step, this.end), now];
    this.isPaused ||= this.time >= this.end;
    // The decoders begin on the next frame at once, and not at the next tick.
    this.segments.get(this.index)?.draw(this.frame % this.video.segment_frames);
    return isDrawn;
  }

  /** Keep the segment that is due and the next one fetched, for as long as the page is open. */
  async run() {
    for (;;) {
      let pause = 30;
      try {
        await this.#fetchNext();
      } catch (error) {
        if (!(error instanceof Error) || error.name === "AbortError") continue;
        if (error.cause === 422) this.samples = [];
        [this.problem, pause] = [`The server failed, and will be tried again: ${error}`, 1000];
      }
      await new Promise((resolve) => setTimeout(resolve, pause));
    }
  }

  async #fetchNext() {
    const { index, view, video } = this;
    for (const [key, segment] of this.segments) {
      if (key === index || key === index + 1) continue;
      segment.rewind();
      this.segments.delete(key);
    }
    for (const key of [index, index + 1].filter((x) => x * video.segment_frames < video.frames)) {
      const segment = this.segments.get(key) ?? new Segment(video, (error) => this.#fail(error));
      this.segments.set(key, segment);
      const [lon, lat] = segment.plannedFor;
      const turn = Math.hypot(((view.lon - lon + 540) % 360) - 180, view.lat - lat);
      if (segment.plannedFor.length && segment.isWhole && !(this.isPaused && turn > TURN)) continue;
      const direction = [view.lon, view.lat];
      segment.plannedFor = [];
      await this.fetcher.fetch(segment, key, this.viewing);
      segment.plannedFor = direction;
      if (this.problem.startsWith("The server")) this.problem = "";
      return;
    }
  }

  #sample() {
    this.samples = [...this.samples, [this.time, this.view.lon, this.view.lat]].slice(
      -MOST_SAMPLES,
    );
  }

  /** @param {Error} error */
  #fail(error) {
    // A browser takes back the decoders that have long been idle.
    if (error.name === "QuotaExceededError") return this.seek(this.time);
    [this.problem, this.isPaused] = [`The video could not be decoded: ${error.message}`, true];
  }
}
