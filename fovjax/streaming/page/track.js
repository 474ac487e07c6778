/**
 * @file Decodes one segment of a tile or of the untiled stream, frame by frame. WebCodecs lets the
 * player draw the very same frame of every tile, which separate video elements would not.
 */

const AHEAD = 4; // The frames that are decoded before they are needed.

export class Track {
  /** @type {VideoFrame[]} The decoded frames, from the one that is wanted. */
  #frames = [];
  #decoded = 0;
  #wanted = 0;
  #chunks;
  #decoder;
  /** Whether any of its frames has been drawn. From then on, the picture waits for it. */
  isShown = false;

  /**
   * @param {ArrayBuffer} init The initialisation segment.
   * @param {ArrayBuffer} media The media segment.
   * @param {(error: Error) => void} error It is called if decoding fails.
   */
  constructor(init, media, error) {
    const at = find(init, "avcC");
    const description = new Uint8Array(init, at, new DataView(init).getUint32(at - 8) - 8);
    const profile = [...description.slice(1, 4)].map((x) => x.toString(16).padStart(2, "0"));
    this.#chunks = chunksOf(media);
    const output = (/** @type {VideoFrame} */ frame) => {
      if (this.#decoded++ < this.#wanted) frame.close();
      else this.#frames.push(frame);
      this.#feed();
    };
    this.#decoder = new VideoDecoder({ output, error });
    this.#decoder.ondequeue = () => this.#feed();
    this.#decoder.configure({ codec: `avc1.${profile.join("")}`, description });
  }

  /**
   * Decode up to a frame, and return it if it is ready. Earlier frames are gone after that.
   * @param {number} index The frame's index in the segment.
   * @returns {VideoFrame | undefined}
   */
  frame(index) {
    for (; this.#wanted < index; this.#wanted++) this.#frames.shift()?.close();
    this.#feed();
    return this.#frames[0];
  }

  close() {
    for (const frame of this.#frames.splice(0)) frame.close();
    if (this.#decoder.state !== "closed") this.#decoder.close();
  }

  #feed() {
    const decoder = this.#decoder;
    while (
      decoder.state === "configured" &&
      this.#frames.length + decoder.decodeQueueSize < AHEAD
    ) {
      const chunk = this.#chunks.shift();
      if (!chunk) return;
      decoder.decode(chunk);
      // Closing the track rejects the promise, and a real fault is reported through `error`.
      if (!this.#chunks.length) decoder.flush().catch(() => {});
    }
  }
}

/**
 * Return where the content of an MP4 file's first box of some type begins.
 * @param {ArrayBuffer} file
 * @param {string} type
 */
function find(file, type) {
  return new TextDecoder("latin1").decode(file.slice(0, 4096)).indexOf(type) + 4;
}

/**
 * Split a media segment into its frames, by the boxes `tfhd` and `trun` of ISO/IEC 14496-12.
 * @param {ArrayBuffer} media
 */
function chunksOf(media) {
  const view = new DataView(media);
  let at = find(media, "tfhd");
  const next = () => view.getInt32((at += 4) - 4);
  let flags = next();
  /** Read the next field if its flag is set. @type {(flag: number, usual?: number) => number} */
  const field = (flag, usual = 0) => (flags & flag ? next() : usual);
  next(); // The track's id.
  field(0x2);
  const [usualDuration, usualSize] = [field(0x8), field(0x10)];
  at = find(media, "trun");
  flags = next();
  const length = next();
  let [offset, time] = [find(media, "moof") - 8 + field(0x1), 0];
  field(0x4);
  return Array.from({ length }, (_, index) => {
    const [duration, size] = [field(0x100, usualDuration), field(0x200, usualSize)];
    field(0x400);
    const [timestamp, data] = [time + field(0x800), new Uint8Array(media, offset, size)];
    [offset, time] = [offset + size, time + duration];
    return new EncodedVideoChunk({ type: index ? "delta" : "key", timestamp, data });
  });
}
