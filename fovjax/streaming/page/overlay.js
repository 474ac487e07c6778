/** @file Draws a map of the sphere with each tile's level, the view and the forecast. */

/**
 * @param {HTMLCanvasElement} map
 * @param {import("./player.js").Player} player
 * @param {[number, number][]} path The forecast's longitude and latitude in each coming second.
 */
export function drawMap(map, player, path) {
  const context = /** @type {CanvasRenderingContext2D} */ (map.getContext("2d"));
  const { video, view } = player;
  const segment = player.segments.get(player.index);
  context.drawImage(player.picture, 0, 0, map.width, map.height);
  const text = { font: "bold 26px system-ui", textBaseline: "top", strokeStyle: "#fff8" };
  Object.assign(context, text, { lineWidth: 1.5 });
  video.tiles.forEach((rectangle, tile) => {
    const [x, y, width, height] = rectangle.map((pixels) => (pixels * map.width) / video.width);
    const level = segment?.parts.get(tile)?.level;
    // A tile is brighter the more of it was expected in view.
    context.fillStyle = `rgb(0 0 0 / ${0.7 * (1 - (segment?.plan?.in_view[tile] ?? 0))})`;
    context.fillRect(x, y, width, height);
    context.strokeRect(x, y, width, height);
    context.fillStyle = "white";
    context.fillText(String(level ?? "–"), x + 7, y + 7);
  });
  /** @type {(lon: number, lat: number, radius: number) => Path2D} */
  const dot = (lon, lat, radius) => {
    const shape = new Path2D();
    shape.arc((0.5 + lon / 360) * map.width, (0.5 - lat / 180) * map.height, radius, 0, 7);
    return shape;
  };
  Object.assign(context, { fillStyle: "#ffd54a", strokeStyle: "white", lineWidth: 4 });
  path.forEach(([lon, lat], second) => context.fill(dot(lon, lat, 8 - second / 2)));
  context.stroke(dot(view.lon, view.lat, 14));
}

/**
 * Return a sentence on the bits spent, beside those of the untiled stream.
 * @param {import("./player.js").Player} player
 */
export function summary(player) {
  const { tiled, untiled } = player.fetcher.spent;
  const behind = player.segments.get(player.index)?.parts.get(null)?.level;
  const ending = behind === undefined ? "" : `Untiled level ${behind} lies behind the tiles.`;
  return `${(tiled / 1e6).toFixed(1)} Mbit fetched. Untiled, the same expected quality takes
    ${(untiled / 1e6).toFixed(1)}. ${ending}`;
}
