// A panel's work. Starting it again stops the last run, so a late reply never shows.
import { show } from "./dom.js";

export class Job {
  #errorId;
  #running;

  constructor(errorId) {
    this.#errorId = errorId;
  }

  get isRunning() {
    return Boolean(this.#running);
  }

  stop() {
    this.#running?.abort();
    this.#running = undefined;
    show(this.#errorId);
  }

  /** `work` must pass its signal to each request. */
  async run(work) {
    this.stop();
    const { signal } = (this.#running = new AbortController());
    try {
      await work(signal);
    } catch (error) {
      if (!signal.aborted) show(this.#errorId, error.message);
    }
    if (!signal.aborted) this.#running = undefined;
  }
}
