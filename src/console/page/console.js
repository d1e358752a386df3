// Asks the REST calls for the state of one database every few seconds, and shows it.
// What comes from the server goes into the page as text, never as markup.

import { Chart } from "./chart.js";
import { setText, Table, tone } from "./table.js";

const REFRESH_MS = 2000;
const DOCTOR_MS = 10_000;
const DOCTOR_ITEMS = 20;

const byId = (id) => document.getElementById(id);
const database = new URLSearchParams(location.search).get("database");

async function call(path, parameters = {}, method = "GET") {
	const url = new URL(`rest/${path}`, location.origin + location.pathname);

	for (const [name, value] of Object.entries({ ...parameters, database })) {
		if (value !== null) url.searchParams.set(name, value);
	}
	const reply = await (await fetch(url, { method })).json();
	if (reply.status === "OK") return reply.data;
	const text = [reply.message, reply.detail, reply.hint].filter(Boolean).join(" — ");
	throw new Error(text, { cause: reply.sqlstate });
}

// The rows of a call that takes pg_monitor, or null if the role is not a member.
async function monitor(path) {
	try {
		return await call(path);
	} catch (error) {
		if (error.cause === "42501") return null;
		throw error;
	}
}

function showError(id, text) {
	setText(byId(id), text);
	byId(id).hidden = !text;
}

function bytes(count) {
	const power = Math.min(4, Math.floor(Math.log2(count || 1) / 10));
	return `${(count / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

// A row of the table.  "path" and "address" say how to pause, resume or skip it.
function item(kind, path, address, row, fields) {
	return {
		kind,
		path,
		address,
		key: JSON.stringify([kind, address]),
		state: row.state,
		error: row.last_error,
		waiting: row.lag,
		canResume: row.paused || row.state === "paused" || row.state === "failed",
		canSkip: row.state === "failed",
		...fields,
	};
}

const changelogItem = (row) =>
	item("changelog", "table/changelog", { changelog: row.changelog }, row, {
		name: row.changelog,
		sent: row.records_sent,
		waiting: row.records_pending,
		copyPercent: row.state === "copying" ? row.copy_percent : undefined,
		copyTimeLeft: row.copy_time_left,
	});

const consumerItem = (row) =>
	item("consumer", "consumer", { path: row.target }, row, {
		name: `${row.topic} → ${row.target ?? "no table"}`,
	});

const replicaItem = (row) =>
	item(
		"replica",
		"stream/replica",
		{ path: row.stream, replica: row.replica, gateway: row.gateway },
		row,
		{
			name: `${row.stream} → ${row.replica}${row.gateway ? ` behind ${row.gateway}` : ""}`,
			canResume: row.paused || row.state === "failed" || row.state === "lost",
			canSkip: false,
		},
	);

function confirmLoss(title, text) {
	const dialog = byId("confirm");

	setText(byId("confirm-title"), title);
	setText(byId("confirm-text"), text);
	dialog.returnValue = "";
	dialog.showModal();
	return new Promise((resolve) => {
		dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
	});
}

async function act(target, verb) {
	const losesData = verb === "skip" || (target.kind === "replica" && target.state === "lost");
	const warning = `${target.error ?? ""}\n\nWhat it has stopped at will never arrive.`;

	if (losesData && !(await confirmLoss(`Skip in ${target.name}?`, warning))) return;
	try {
		await call(`${target.path}/${verb}`, target.address, "POST");
		showError("refusal", "");
	} catch (error) {
		showError("refusal", `Could not ${verb} ${target.name}: ${error.message}`);
	}
	await refresh();
}

const table = new Table(act);
const charts = {
	throughput: new Chart(byId("charts"), "Throughput", (n) => `${Math.round(n).toLocaleString()}/s`),
	lag: new Chart(byId("charts"), "Lag", (n) => `${n.toFixed(1)} s`),
	buckets: new Chart(byId("charts"), "Buckets", bytes),
	wal: new Chart(byId("charts"), "WAL held", bytes),
};
let previous = null;

// Records a second since the last look.  A counter that is new, or has fallen, adds nothing.
function throughput(changelogs) {
	const before = previous;
	const sent = new Map(changelogs.map((row) => [row.changelog, row.records_sent]));
	let records = 0;

	previous = { sent, time: performance.now() };
	if (before === null) return null;
	for (const [name, count] of sent) records += Math.max(0, count - (before.sent.get(name) ?? count));
	return (records * 1000) / (previous.time - before.time);
}

function showCharts(changelogs, workers) {
	const most = (column) => workers && Math.max(0, ...workers.map((row) => row[column] ?? 0));

	charts.throughput.add(throughput(changelogs));
	charts.lag.add(most("lag_seconds"));
	charts.buckets.add(changelogs.reduce((sum, row) => sum + row.bytes_pending, 0));
	charts.wal.add(most("wal_held_bytes"));
}

function showSummary(items, workers) {
	const troubled = items.filter((one) => ["bad", "warning"].includes(tone(one))).length;
	const problems = (workers ?? [])
		.filter((row) => row.state === "down" || row.state === "stalled")
		.map((row) => `${row.worker} is ${row.state}`);

	if (troubled) problems.unshift(`${troubled} of ${items.length.toLocaleString()} in trouble`);
	setText(byId("summary"), problems.join("; ") || "Nothing is in trouble");
	byId("summary").className = problems.length ? "bad" : "good";
	document.title = `${troubled ? `(${troubled}) ` : ""}cdc`;
}

let latestRefresh = 0;

async function refresh() {
	const mine = ++latestRefresh;

	try {
		const [changelogs, consumers, replicas, workers] = await Promise.all([
			call("table/changelog/list"),
			call("consumer/list"),
			call("stream/replica/list"),
			monitor("status"),
		]);
		if (mine !== latestRefresh) return;

		const items = [
			...changelogs.map(changelogItem),
			...consumers.map(consumerItem),
			...replicas.map(replicaItem),
		];
		table.show(items);
		showCharts(changelogs, workers);
		showSummary(items, workers);
		setText(byId("updated"), `As of ${new Date().toLocaleTimeString()}`);
		showError("outage", "");
	} catch (error) {
		setText(byId("summary"), "");
		showError("outage", `What is shown is not current: ${error.message}`);
	}
}

function finding(row) {
	const entry = document.createElement("li");
	const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

	entry.append(element("strong", `${row.item}: `), row.detail ?? "");
	if (row.fix) entry.append(element("code", row.fix));
	return entry;
}

let shownFindings = "";

async function refreshDoctor() {
	try {
		const rows = await monitor("doctor");
		const failed = (rows ?? []).filter((row) => !row.ok);
		const shown = failed.slice(0, DOCTOR_ITEMS);
		const rest = failed.length > shown.length ? ` The first ${shown.length} are:` : "";

		setText(
			byId("doctor-summary"),
			rows === null
				? "Doctor, lag and WAL held are shown to members of pg_monitor."
				: `${rows.length - failed.length} of ${rows.length} checks pass.${rest}`,
		);
		if (shownFindings !== JSON.stringify(shown)) byId("doctor").replaceChildren(...shown.map(finding));
		shownFindings = JSON.stringify(shown);
	} catch (error) {
		setText(byId("doctor-summary"), error.message);
	}
}

async function listDatabases() {
	const select = byId("database");

	select.addEventListener("change", () => {
		location.search = new URLSearchParams({ database: select.value });
	});
	for (const row of await call("database/list")) {
		select.add(new Option(row.database, row.database, false, row.is_default));
	}
}

// A slow server is asked less often: the pause is at least twice as long as the last look took.
async function repeat(look, pause) {
	const began = performance.now();

	await look();
	setTimeout(() => repeat(look, pause), Math.max(pause, 2 * (performance.now() - began)));
}

repeat(refresh, REFRESH_MS);
repeat(refreshDoctor, DOCTOR_MS);
listDatabases().catch((error) => showError("refusal", error.message));
