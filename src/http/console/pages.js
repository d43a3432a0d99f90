
// Each page takes its query, asks the API, and returns what to show.

const routeState = (route) => (route.source_outage || route.service_outage ? "outage" : route.suspended ? "suspended" : route.node ? "serving" : "no node");
const jobState = (job) => (job.status === "terminated" ? "stopped" : job.status === "running" && !job.node ? "interrupted" : job.status);
const nameOf = ({ cc_id, id, date }) => ({ cc_id, exe_id: id, ...(date && { date }) });
const pairs = (values) => Object.entries(values).map((pair) => pair.join("=")).join(" ");

async function overview() {
  const [{ routes, executions, execution_outages, trigger_tables, inbound, unreachable }, samples] = await Promise.all([get("status"), get("samples")]);
  const pending = ({ pending, totals }) => pending ?? totals.all.count - totals.done.count - totals.failed.count;
  const perSecond = (field) => samples.slice(1).map((now, i) => [now.at, (1000 * (now[field] - samples[i][field])) / (now.at - samples[i].at)]);
  const [failed, held, stalled] = [sum(routes, (route) => route.failed), sum(routes, (route) => route.held), routes.filter((route) => route.is_stalled)];
  const oldest = Math.max(0, ...routes.map((route) => route.oldest_seconds ?? 0));
  const routeRow = (route) => [
    h("b", route.name), pill(routeState(route)), h("span.dim", route.node), rate(route.rate), count(pending(route), ""),
    h("span.dim", route.oldest_seconds === null ? "–" : age(route.oldest_seconds)), count(route.held, "warn"),
    route.failed ? link("failures", { route: route.name }, count(route.failed, "bad")) : count(0), number(route.totals.done.count), amount(route.totals.done.amount),
    button(route.suspended ? "Resume" : "Suspend", `executions/${route.suspended ? "resume" : "suspend"}`, () => ({ cc_id: route.name })),
  ];
  const outageNotice = (subject, reason, since) => notice("bad", reason && `${subject} is out${since ? ` since ${new Date(since).toLocaleString()}` : ""}: ${reason}`);
  const inboundRows = inbound.filter((own) => own.waiting.rows + own.failed.rows > 0).map((own) => [h("b", own.table), h("span.dim", own.database), count(own.waiting.rows, ""), count(own.failed.rows, "bad")]);
  const strayRow = (own) => [h("b", own.table), h("span.dim", own.database), count(own.due.rows, ""), ...["stuck", "orphans", "cycles", "unmapped"].map((kind) => count(own[kind].rows, "warn"))];
  return [
    routes.flatMap((route) => ["source", "service"].map((side) => outageNotice(`The ${side} of ${route.name}`, route[`${side}_outage`], route[`${side}_outage_since`]))),
    execution_outages.map((outage) => outageNotice(outage.execution, outage.reason, outage.since)),
    unreachable.map((why) => notice("bad", why)),
    h(".grid",
      figure("Routes", `${routes.length - stalled.length} / ${routes.length}`, stalled.length ? "bad" : "good", stalled.length ? `${stalled.length} stalled` : "none is stalled"),
      figure("Throughput", rate(sum(routes, (route) => route.rate)), "", "messages a second"),
      figure("Backlog", number(sum([...routes, ...executions], pending)), "", `${number(held)} held behind a failure`),
      figure("Oldest pending", oldest ? age(oldest) : "–", oldest > 900 ? "warn" : "", oldest ? "since it entered the ledger" : "nothing waits"),
      figure("Failed", number(failed), failed ? "bad" : "good", failed ? link("failures", {}, "Resolve them") : "nothing to resolve")),
    h(".grid.wide",
      card(heading("h2", "Records a second", pill("done"), pill("failed")), chart([["good", perSecond("done")], ["bad", perSecond("failed")]])),
      card(heading("h2", "Backlog", pill("pending")), chart([["accent", samples.map((sample) => [sample.at, sample.pending])]]))),
    card("Routes", table(["Route", "State", "Node", ">Rate/s", ">Pending", ">Oldest", ">Held", ">Failed", ">Done", ">Amount done", ">"], routes.map(routeRow), "There are no routes.")),
    executions.length > 0 && card("Running center-cuts", executionTable(executions)),
    trigger_tables.length > 0 && card("Trigger rows not yet taken", table(["Table", "Database", ">Due", ">Stuck at -1", ">Orphans", ">In cycles", ">Unmapped"], trigger_tables.map(strayRow))),
    inboundRows.length > 0 && card("Inbound trigger rows", table(["Table", "Database", ">Not yet taken", ">Refused by the ERP"], inboundRows)),
  ];
}

function steering(execution) {
  const [name, is] = [nameOf(execution), (...states) => states.includes(execution.status)];
  const sure = (question, verb, body) => async () => (await ask(question, verb)) !== undefined && body;
  return [
    is("ready") && button("Start", "executions/start", () => name),
    is("running") && button("Suspend", "executions/suspend", () => name),
    is("suspended") && button("Resume", "executions/resume", () => name),
    is("running", "suspended") && button("Terminate", "executions/terminate", sure(`Terminate ${name.cc_id} ${name.exe_id}?`, "Terminate", name)),
    is("failed") && button("Retry errors", "executions/start", () => ({ ...name, retry: true })),
    is("terminated") && button("Run the rest", "executions/start", sure("Run all that the terminate has left?", "Run", { ...name, retry: true, remaining: true })),
  ];
}

function executionTable(all) {
  const row = (own) => [
    h("b", own.cc_id), link("execution", nameOf(own), own.id), pill(own.status), progress(own.totals), `${number(own.totals.done.count)} / ${number(own.totals.all.count)}`,
    count(own.totals.failed.count, "bad"), amount(own.totals.all.amount), h("span.dim", stamp(own.started)), steering(own),
  ];
  return table(["Center-cut", "Execution", "Status", "Progress", ">Done", ">Errors", ">Amount", ">Started", ">"], all.map(row), "No center-cut has an execution yet.");
}

const executions = async () => [h("h1", "Executions"), card(null, executionTable(await get("executions")))];

async function execution(name) {
  const own = await get("execution", name);
  const tally = (label, { count, amount: total }, tone) => figure(label, number(count), count ? tone : "", `amount ${amount(total)}`);
  return [
    heading("h1", `${own.cc_id} ${own.id}`, pill(own.status), steering(own)), notice("bad", own.note), notice("bad", own.outage), progress(own.totals),
    h(".grid", tally("Records", own.totals.all, ""), tally("Done", own.totals.done, "good"), tally("Errors", own.totals.failed, "bad")),
    h(".grid.wide",
      card("Nodes", table(["Node", ">Done", ">Errors"], own.nodes.map((node) => [node.node, number(node.done), count(node.failed, "bad")]), "No node has worked on it.")),
      card("Commonest errors", table(["Example", ">Records"], own.reasons.map((reason) => [reason.example, number(reason.count)]), "There are none."))),
  ];
}

function skipButton(label, question, which) {
  return button(label, "skip", async () => {
    const note = await ask(question, "Skip", { hint: "Why, for the record", required: true });
    return note && { ...which, note };
  });
}

async function failures(query) {
  const { groups, more_groups } = await get("failures", { limit: 10, ...query });
  const group = ({ cc_id, route: name, reason_id: reason, state, count: all, first_at, last_at, records }) => {
    const [route, is_route] = [name ?? cc_id, Boolean(name)];
    const row = (own) => [link("record", { route, id: own.id }, own.key ?? own.id), own.reason, count(own.held, "warn"), h("time.dim", when(own.at))];
    // Each attempt moves a waiting record's time, so only their number can hold them to what is shown.
    const shownRecords = { route, reason, max_count: all, ...(state === "waiting" ? { waiting: true } : { first_at, last_at }) };
    const actions = is_route && [
      state === "failed" && button("Retry all", "retry", () => shownRecords, "main"),
      skipButton("Skip all", `Give up on ${number(all)} records?`, shownRecords),
    ];
    return card(heading("h2", [`${number(all)} in ${route} `, h("span.dim", `since ${when(first_at)}`)], pill(state), actions),
      table(["Key", "Reason", ">Held behind", ">When"], records.map(row)),
      all > records.length && link("failures", { ...query, route, limit: 10 * records.length }, `${number(all - records.length)} more`));
  };
  return [h("h1", "Failures"), groups.map(group), !groups.length && card(null, h(".empty", "Nothing has failed.")), more_groups > 0 && h(".dim", `${more_groups} rarer reasons are left out.`)];
}

function history(own) {
  const events = [...(own.made_at ? [{ at: own.made_at, kind: "captured" }] : []), ...own.events];
  const rows = events.map((event) => [h("time.dim", when(event.at)), pill(event.kind), event.who, event.note]);
  return table(["When", "What", "Who", "Note"], own.state === "done" && !own.events.some(({ kind }) => kind === "delivered") ? [...rows, ["", pill("delivered"), "", "at the first attempt"]] : rows);
}

async function record({ route, id }) {
  const own = await get("record", { route, id });
  const [which, isRoutes] = [{ route, ids: [id] }, own.delivery_id !== null];
  const editor = isRoutes && own.state === "failed" && own.payload && session.may_act && h("textarea", { spellcheck: "false", "aria-label": "Message" }, indented(own.payload));
  const replay = async () => (await ask("Send it again, under a new id?", "Replay")) !== undefined && which;
  return [
    heading("h1", own.key ?? id, pill(own.state), isRoutes && [
      own.state === "failed" && [own.payload && button("Retry", "retry", () => which), own.family && button("Read rows again", "retry", () => ({ ...which, reread: true }))],
      ["failed", "waiting"].includes(own.state) && skipButton("Skip", "Give up on this record?", which),
      own.state === "done" && button("Replay", "replay", replay),
    ]),
    h(".dim", `${route} ${id} · amount ${amount(own.amount)}`, isRoutes && ` · ${own.delivery_id}`, own.key && [" · ", link("search", { key: own.key }, "all of this key")]),
    notice(own.state === "failed" ? "bad" : "warn", own.reason),
    h(".grid.wide",
      card(heading("h2", "Message", editor && button("Save and retry", "edit", () => ({ route, id: own.delivery_id, payload: editor.value }), "main")), editor || message(own.payload),
        own.original !== null && h("details", h("summary", "Before the first edit"), message(own.original))),
      card("History", history(own))),
  ];
}

async function search({ key }) {
  if (!key) return [h("h1", "Search"), card(null, h(".empty", "Enter an order number, a delivery id or a file's name in the box above."))];
  const { trigger_rows, records, unreachable } = await get("trace", { key });
  const one = (own) => card(heading("h2", link("record", { route: own.route ?? own.cc_id, id: own.id }, `${own.key ?? own.id} in ${own.route ?? own.cc_id}`), h("span.dim", own.id), pill(own.state)),
    history(own), h("details", h("summary", "Message"), message(own.payload)));
  return [
    h("h1", `Trace of ${key}`), unreachable.map((why) => notice("bad", why)),
    trigger_rows.length > 0 && card("Trigger rows", table(["Rowkey", "Table", "Key", "Status"], trigger_rows.slice(0, 200).map((row) => [row.rowkey, row.table, row.key, pill(row.status ?? "other")]))),
    records.map(one), !records.length && card(null, h(".empty", "The ledger has no record with this key.")),
  ];
}

const jobActions = ({ id: execution, status }) => [
  ["running", "ready"].includes(status) && button("Stop", "jobs/stop", () => ({ execution })),
  ["failed", "terminated"].includes(status) && button("Restart", "jobs/restart", () => ({ execution })),
];

async function jobs() {
  const [all, schedules] = await Promise.all([get("jobs"), get("schedules")]);
  const run = (job) => async () => {
    const words = await ask(`Run ${job}`, "Run", { hint: "Parameters, such as day=2027-01-04" });
    return words !== undefined && { job, parameters: Object.fromEntries(words.split(/\s+(?=\w+=)/).filter(Boolean).map((word) => word.trim().split(/=(.*)/, 2))) };
  };
  const row = (own) => [link("job", { execution: own.id }, own.id), pill(jobState(own)), pairs(own.parameters), own.note, h("time.dim", when(own.made_at)), own.ended_at && age((own.ended_at - own.made_at) / 1000), jobActions(own)];
  return [
    h("h1", "Jobs"), !all.length && card(null, h(".empty", "There are no jobs.")),
    schedules.length > 0 && card("Schedules", table(["Schedule", "Starts", "When", ">Next"], schedules.map((own) => [h("b", own.name), own.starts, own.when, when(own.next)]))),
    all.map(({ name, executions }) => card(heading("h2", name, button("Run", "jobs/run", run(name))),
      table(["Execution", "Status", "Parameters", "Note", ">Made", ">Took", ">"], executions.slice(0, 5).map(row), "It has never run."))),
  ];
}

async function job(name) {
  const { execution: own, tasks, skipped } = await get("job", name);
  const row = (task) => [task.parent ? "" : task.step, task.parent ? h("span.dim", pairs(task.values)) : h("b", task.task), task.type, pill(task.status), number(task.done), count(task.errors, "bad")];
  return [
    heading("h1", own.job, pill(jobState(own)), jobActions(own)), h(".dim", `${own.id} · ${when(own.made_at)} ${pairs(own.parameters)}`), notice("bad", own.note),
    card("Tasks", table(["Step", "Task", "Type", "Status", ">Done", ">Errors"], tasks.filter((task) => task.type !== "step" && (!task.parent || pairs(task.values))).map(row), "None has begun.")),
    skipped.length > 0 && card("Skipped", table(["Reason", "Item"], skipped.map((item) => [item.reason, item.content]))),
  ];
}

async function activity() {
  const rows = (await get("actions")).map((action) => [h("time.dim", when(action.at)), action.who, action.what]);
  return [h("h1", "Activity"), card(null, table(["When", "Who", "What"], rows, "No operator has done anything yet."))];
}
