/** @file Plays a video's sound, which follows the player's clock. */

import { bytes } from "./api.js";

const MOST_DRIFT = 0.15; // In seconds.

export class Sound {
  audio = new Audio();
  /** @type {Set<number>} The segments near the clock that have been asked for. */
  #asked = new Set();
  /** @type {Promise<SourceBuffer>} It settles when the buffer is free for another file. */
  #buffer;

  /**
   * @param {string} url The folder of the sound's segments.
   * @param {number} seconds The video's length.
   */
  constructor(url, seconds) {
    const source = new MediaSource();
    this.url = url;
    this.audio.src = URL.createObjectURL(source);
    this.#buffer = new Promise((resolve) => {
      source.onsourceopen = () => {
        source.duration = seconds;
        resolve(source.addSourceBuffer('audio/mp4; codecs="mp4a.40.2"'));
      };
    });
    this.#append("init.mp4");
  }

  /**
   * @param {import("./player.js").Player} player
   * @param {boolean} isOn
   */
  follow(player, isOn) {
    const { audio } = this;
    if (!isOn || player.isPaused || player.isWaiting) return audio.pause();
    const near = [0, 1, 2].map((x) => player.index + x); // DASH counts segments from 1.
    const last = Math.ceil(player.video.frames / player.video.segment_frames);
    for (const x of near) if (x > 0 && x <= last && !this.#asked.has(x)) this.#append(`${x}.m4s`);
    this.#asked = new Set(near);
    const drift = Math.abs(audio.currentTime - player.time);
    if (drift > (audio.seeking ? 1 : MOST_DRIFT)) audio.currentTime = player.time;
    if (audio.paused) audio.play().catch(() => {}); // A pause rejects the promise.
  }

  /** @param {string} name A file that is missing or fails leaves silence. */
  #append(name) {
    this.#buffer = this.#buffer.then(async (buffer) => {
      const append = (/** @type {ArrayBuffer} */ file) =>
        new Promise((resolve) => {
          buffer.onupdateend = resolve;
          buffer.appendBuffer(file);
        });
      await bytes(`${this.url}/${name}`).then(append).catch(console.warn);
      return buffer;
    });
  }
}
