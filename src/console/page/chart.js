// A line chart of the values that this page has seen.  The console keeps no history.

const SVG = "http://www.w3.org/2000/svg";
const LONGEST_MS = 600_000;
const SHORTEST_MS = 60_000;

export class Chart {
	#format;
	#points = [];
	#value = document.createElement("strong");
	#line = document.createElementNS(SVG, "polyline");
	#scale = document.createElement("small");

	constructor(parent, title, format) {
		const figure = document.createElement("figure");
		const caption = document.createElement("figcaption");
		const svg = document.createElementNS(SVG, "svg");

		caption.textContent = title;
		svg.setAttribute("viewBox", "0 0 100 100");
		svg.setAttribute("preserveAspectRatio", "none");
		svg.setAttribute("aria-hidden", "true");
		svg.append(this.#line);
		figure.append(caption, this.#value, svg, this.#scale);
		parent.append(figure);
		this.#format = format;
		this.add(null);
	}

	// A value that is not known, null, adds no point.
	add(value) {
		const now = performance.now();

		this.#value.textContent = value === null ? "–" : this.#format(value);
		if (value === null) return;
		this.#points = this.#points.filter((point) => now - point.time < LONGEST_MS);
		this.#points.push({ time: now, value });

		const span = Math.max(SHORTEST_MS, now - this.#points[0].time);
		const peak = Math.max(...this.#points.map((point) => point.value));
		const place = (point) =>
			`${100 - ((now - point.time) / span) * 100},${100 - (point.value / (peak || 1)) * 100}`;
		this.#line.setAttribute("points", this.#points.map(place).join(" "));
		this.#scale.textContent = `Peak ${this.#format(peak)} in ${Math.round(span / 60_000)} min`;
	}
}
