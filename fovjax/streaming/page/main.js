/** @file Opens the video that the address names, and connects the page's controls to its player. */

import { call } from "./api.js";
import { drawMap, summary } from "./overlay.js";
import { Player } from "./player.js";
import { Sound } from "./sound.js";
import { View } from "./view.js";

const OVERLAY_MS = 100;
const FORECAST_MS = 500;

/** @type {(id: string) => any} */
const element = (id) => document.getElementById(id);
/** @type {(seconds: number) => string} */
const clock = (x) => `${Math.floor(x / 60)}:${String(Math.floor(x % 60)).padStart(2, "0")}`;
/** Set an element's text, unless it has it already. @type {(id: string, text: string) => void} */
const write = (id, text) =>
  void (element(id).textContent === text || (element(id).textContent = text));

async function open() {
  if (!globalThis.VideoDecoder) {
    throw new Error("This page needs WebCodecs, which browsers offer on localhost and over HTTPS.");
  }
  /** @type {string[]} */
  const names = await (await call("videos")).json();
  const name = new URLSearchParams(location.search).get("video") ?? names[0];
  element("video").append(...names.map((x) => new Option(x, x, false, x === name)));
  element("video").onchange = () => {
    location.search = String(new URLSearchParams({ video: element("video").value }));
  };
  const url = `videos/${encodeURIComponent(name)}`;
  /** @type {import("./api.js").Video} */
  const video = await (await call(url)).json();
  const view = new View(element("view"), video.fov);
  const player = new Player(url, video, view);
  connectControls(player);
  connectOverlay(player, url);
  const hasSound = video.sound !== null && "MediaSource" in globalThis;
  const sound = hasSound ? new Sound(`${url}/dash/${video.sound}`, player.end) : undefined;
  element("sound").parentElement.hidden = !sound;
  const animate = () => {
    view.draw(player.picture, player.tick());
    sound?.follow(player, element("sound").checked);
    requestAnimationFrame(animate);
  };
  animate();
  player.run();
  return { player, view, sound };
}

/** @param {Player} player */
function connectControls(player) {
  const { rates } = player.video;
  const [seek, rate] = [element("seek"), element("rate")];
  rate.append(
    ...rates.map((x) => new Option(`${Number((x / 1e6).toPrecision(2))} Mbit/s`, String(x))),
  );
  rate.selectedIndex = Math.round(0.7 * (rates.length - 1));
  (rate.onchange = () => (player.fetcher.rate = Number(rate.value)))();
  seek.max = player.end;
  seek.oninput = () => player.seek(Number(seek.value));
  seek.onpointerup = () => seek.blur(); // The arrow keys then turn the view again.
  element("play").onclick = () => player.toggle();
  addEventListener("keydown", (event) => {
    if (event.key === " " && event.target === document.body) player.toggle();
  });
  document.onvisibilitychange = () => (player.isPaused ||= document.hidden);
  setInterval(() => {
    seek.value = player.time;
    write("play", player.isPaused ? "Play" : "Pause");
    write("time", `${clock(player.time)} / ${clock(player.end)}`);
    write("status", player.problem || (player.isWaiting ? "Loading…" : ""));
  }, OVERLAY_MS);
}

/**
 * @param {Player} player
 * @param {string} url The video's address.
 */
async function connectOverlay(player, url) {
  /** @type {import("./api.js").Forecast | undefined} */
  let forecast;
  setInterval(() => {
    element("overlay").hidden = !element("details").checked;
    if (element("overlay").hidden) return;
    drawMap(element("map"), player, forecast?.centers ?? []);
    write("spent", summary(player));
  }, OVERLAY_MS);
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, FORECAST_MS));
    if (element("overlay").hidden || document.hidden) continue;
    const answer = call(`${url}/forecast`, player.viewing).then((x) => x.json());
    forecast = await answer.catch(() => undefined); // The player reports a server that fails.
  }
}

/** The page's player, view and sound, or nothing if the video could not be opened. */
export const opened = open().catch((error) => write("status", error.message));
