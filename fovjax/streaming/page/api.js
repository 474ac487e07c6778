/** @file Calls the server. `/openapi.json` describes these messages in full. */

/**
 * @typedef {[number, number, number, number]} Rectangle Its x, y, width and height in pixels.
 * @typedef {{width: number, height: number, frame_rate: number, frames: number,
 *   segment_frames: number, tiles: Rectangle[], rates: number[], fov: [number, number],
 *   sound: number | null}} Video
 * @typedef {{tile: number | null, level: number, init: string, media: string}} File
 * @typedef {{levels: number[], untiled: number, fetch: File[], bits: number, psnr: number,
 *   untiled_bits: number, in_view: number[]}} Plan
 * @typedef {{times: number[], centers: [number, number][]}} Forecast
 */

const [ANSWER_MS, FILE_MS] = [5_000, 30_000]; // After so long, a request counts as lost.

/**
 * Fetch a URL, and throw an error with the server's own words if it refuses.
 * @param {string} url
 * @param {object} [body] With this, the request is a POST of JSON.
 * @param {AbortSignal} [signal]
 */
export async function call(url, body, signal) {
  const headers = { "Content-Type": "application/json" };
  const post = body && { method: "POST", headers, body: JSON.stringify(body) };
  const signals = [signal ?? [], AbortSignal.timeout(body ? ANSWER_MS : FILE_MS)].flat();
  const response = await fetch(url, { ...post, signal: AbortSignal.any(signals) });
  if (!response.ok) throw new Error(await response.text(), { cause: response.status });
  return response;
}

/**
 * Fetch the bytes of a file.
 * @param {string} url
 * @param {AbortSignal} [signal]
 */
export async function bytes(url, signal) {
  return (await call(url, undefined, signal)).arrayBuffer();
}
