/** @file Shows the part of the sphere that the viewer faces, and lets them turn. */

const RADIANS = Math.PI / 180;
const KEY_DEGREES = 8;
/** @type {Record<string, number[]>} */
const KEYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

const VERTEX = `#version 300 es
out vec2 place;
void main() { // One triangle covers the screen.
  place = vec2(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1);
  gl_Position = vec4(place, 0, 1);
}`;
const FRAGMENT = `#version 300 es
precision highp float;
uniform sampler2D picture;
uniform vec4 view; // The longitude, the latitude, and the tangents of half the width and height.
in vec2 place;
out vec4 colour;
void main() {
  vec2 side = place * view.zw;
  float ahead = cos(view.y) - side.y * sin(view.y), up = sin(view.y) + side.y * cos(view.y);
  vec2 angles = vec2(view.x + atan(side.x, ahead), atan(up, length(vec2(ahead, side.x))));
  colour = textureLod(picture, 0.5 + angles / radians(vec2(360, -180)), 0.0);
}`;

export class View {
  /** The degrees right of the picture's centre. */
  lon = 0;
  /** The degrees above the horizon. */
  lat = 0;
  #gl;
  /** @type {WebGLUniformLocation | null} */
  #uniform = null;
  #drawn = "";

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {number[]} fov The view is as large as fits in this width and height, in degrees.
   */
  constructor(canvas, fov) {
    const gl = canvas.getContext("webgl2", { antialias: false, alpha: false });
    if (!gl) throw new Error("This browser has no WebGL 2.");
    this.canvas = canvas;
    this.fov = fov;
    this.#gl = gl;
    this.#prepare();
    canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
    canvas.addEventListener("webglcontextrestored", () => this.#prepare());
    this.#listen();
  }

  /** The tangents of half the view's width and of half its height. */
  get tangents() {
    const aspect = this.canvas.clientWidth / this.canvas.clientHeight;
    const [wide, tall] = this.fov.map((degrees) => Math.tan((degrees * RADIANS) / 2));
    return [Math.min(wide, tall * aspect), Math.min(wide / aspect, tall)];
  }

  /**
   * @param {HTMLCanvasElement} picture The equirectangular picture.
   * @param {boolean} hasChanged Whether it has changed since the last call.
   */
  draw(picture, hasChanged) {
    const [gl, { clientWidth, clientHeight }] = [this.#gl, this.canvas];
    const [width, height] = [clientWidth, clientHeight].map((x) =>
      Math.round(x * devicePixelRatio),
    );
    const state = String([this.lon, this.lat, width, height]);
    if (!hasChanged && state === this.#drawn) return;
    const isStale = hasChanged || !this.#drawn;
    this.#drawn = state;
    if (this.canvas.width !== width || this.canvas.height !== height) {
      Object.assign(this.canvas, { width, height });
    }
    if (isStale) gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, gl.RGBA, gl.UNSIGNED_BYTE, picture);
    gl.viewport(0, 0, width, height);
    gl.uniform4fv(this.#uniform, [this.lon * RADIANS, this.lat * RADIANS, ...this.tangents]);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  #prepare() {
    const gl = this.#gl;
    const program = gl.createProgram();
    for (const [kind, text] of new Map([
      [gl.VERTEX_SHADER, VERTEX],
      [gl.FRAGMENT_SHADER, FRAGMENT],
    ])) {
      const shader = /** @type {WebGLShader} */ (gl.createShader(kind));
      gl.shaderSource(shader, text);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    gl.useProgram(program);
    gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.LINEAR);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_WRAP_T, gl.CLAMP_TO_EDGE);
    [this.#uniform, this.#drawn] = [gl.getUniformLocation(program, "view"), ""];
  }

  #listen() {
    const { canvas } = this;
    /** @type {PointerEvent | undefined} */
    let last;
    canvas.onpointerdown = (event) => {
      if (!event.isPrimary) return;
      canvas.setPointerCapture(event.pointerId);
      last = event;
    };
    canvas.onpointermove = (event) => {
      if (!canvas.hasPointerCapture(event.pointerId) || !event.isPrimary) return;
      const scale = (2 * this.tangents[0]) / canvas.clientWidth / RADIANS; // Degrees a pixel.
      if (last) this.#turn(scale * (last.x - event.x), scale * (event.y - last.y));
      last = event;
    };
    addEventListener("keydown", (event) => {
      const [right, up] = KEYS[event.key] ?? [];
      const isControl = event.target instanceof Element && event.target.matches("select, #seek");
      if (right !== undefined && !isControl) this.#turn(KEY_DEGREES * right, KEY_DEGREES * up);
    });
  }

  /**
   * @param {number} right
   * @param {number} up
   */
  #turn(right, up) {
    this.lon = ((((this.lon + right + 180) % 360) + 360) % 360) - 180;
    this.lat = Math.min(Math.max(this.lat + up, -90), 90);
  }
}
