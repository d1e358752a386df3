// The list of changelogs, consumers and replicas: troubled ones first, a page at a time.
// Rows are updated in place, so that a refresh takes neither the focus nor a selection.

const PAGE_ROWS = 50;
const SEVERITY = { bad: 0, warning: 1, "": 2, good: 3 };
const TONES = {
	failed: "bad",
	lost: "bad",
	buffering: "warning",
	waiting: "warning",
	dropped: "warning",
	paused: "",
	starting: "",
	copying: "",
};

const byId = (id) => document.getElementById(id);
const collator = new Intl.Collator(undefined, { numeric: true });

export function tone(item) {
	const usual = TONES[item.state] ?? "good";
	return item.error && usual !== "bad" ? "warning" : usual;
}

export function setText(node, text) {
	if (node.textContent !== text) node.textContent = text;
}

function append(parent, tag, className = "") {
	return parent.appendChild(Object.assign(document.createElement(tag), { className }));
}

class Row {
	element = document.createElement("tr");
	#name = Object.assign(append(this.element, "th"), { scope: "row" });
	#kind = append(this.element, "td");
	#state = append(this.element, "td");
	#sent = append(this.element, "td", "number");
	#waiting = append(this.element, "td", "number");
	#details = append(this.element, "td", "details");
	#progress = Object.assign(append(this.#details, "progress"), { max: 100, ariaLabel: "Copied" });
	#text = append(this.#details, "span");
	#actions = append(this.element, "td", "actions");
	#toggle = append(this.#actions, "button");
	#skip = append(this.#actions, "button");
	#item;

	constructor(act) {
		for (const button of [this.#toggle, this.#skip]) {
			button.addEventListener("click", () => act(this.#item, button.textContent.toLowerCase()));
		}
	}

	show(item) {
		const isCopying = item.copyPercent < 100;
		const left = item.copyTimeLeft ? `, ${item.copyTimeLeft} left` : "";
		const copied = isCopying ? `${Math.floor(item.copyPercent)}% copied${left}` : "";

		this.#item = item;
		setText(this.#name, item.name);
		setText(this.#kind, item.kind);
		setText(this.#state, item.state);
		setText(this.#sent, item.sent?.toLocaleString() ?? "");
		setText(this.#waiting, item.waiting?.toLocaleString() ?? "");
		setText(this.#text, [copied, item.error].filter(Boolean).join(". "));
		setText(this.#toggle, item.canResume ? "Resume" : "Pause");
		setText(this.#skip, "Skip");
		this.#state.className = `state ${tone(item)}`;
		this.#progress.hidden = !isCopying;
		this.#progress.value = item.copyPercent ?? 100;
		if (!item.canSkip && document.activeElement === this.#skip) this.#toggle.focus();
		this.#skip.hidden = !item.canSkip;
		for (const button of [this.#toggle, this.#skip]) {
			button.ariaLabel = `${button.textContent} ${item.name}`;
		}
	}
}

export class Table {
	#act;
	#items = [];
	#rows = new Map();
	#page = 0;

	// act(item, verb) is called for a button.
	constructor(act) {
		const turnTo = (page) => {
			this.#page = page;
			this.#draw(false);
		};

		this.#act = act;
		byId("filter").addEventListener("input", () => turnTo(0));
		byId("previous").addEventListener("click", () => turnTo(this.#page - 1));
		byId("next").addEventListener("click", () => turnTo(this.#page + 1));
		document.addEventListener("keydown", (event) => {
			if (event.key !== "/" || event.target === byId("filter")) return;
			event.preventDefault();
			byId("filter").focus();
		});
	}

	show(items) {
		this.#items = items.sort(
			(a, b) => SEVERITY[tone(a)] - SEVERITY[tone(b)] || collator.compare(a.name, b.name),
		);
		this.#draw(true);
	}

	#draw(keepsFocusedRow) {
		const words = byId("filter").value.toLowerCase().split(/\s+/);
		const found = this.#items.filter((item) => {
			const text = `${item.name} ${item.kind} ${item.state} ${item.error ?? ""}`.toLowerCase();
			return words.every((word) => text.includes(word));
		});
		const lastPage = Math.max(0, Math.ceil(found.length / PAGE_ROWS) - 1);
		this.#page = Math.max(0, Math.min(this.#page, lastPage));
		const first = this.#page * PAGE_ROWS;
		const shown = found.slice(first, first + PAGE_ROWS);
		const range = `${first + 1}–${first + shown.length} of ${found.length.toLocaleString()}`;

		setText(byId("range"), found.length ? range : "None");
		byId("previous").ariaDisabled = this.#page === 0;
		byId("next").ariaDisabled = this.#page === lastPage;

		// A row that has just been resumed sorts onto another page, but stays while it has the focus.
		const focused = document.activeElement;
		const held = this.#items.find((item) => this.#rows.get(item.key)?.element.contains(focused));
		if (keepsFocusedRow && held && !shown.includes(held)) shown.push(held);

		this.#rows = new Map(
			shown.map((item) => [item.key, this.#rows.get(item.key) ?? new Row(this.#act)]),
		);
		const body = byId("rows");
		const elements = [...this.#rows.values()].map((row) => row.element);
		if (elements.length !== body.rows.length || elements.some((tr, n) => tr !== body.rows[n])) {
			body.replaceChildren(...elements);
			focused.focus({ preventScroll: true });
		}
		for (const item of shown) this.#rows.get(item.key).show(item);
	}
}
