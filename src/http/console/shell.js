
// The token, the calls, and which page is on show.

const PAGES = { overview, executions, execution, failures, record, search, jobs, job, activity };
const TABS = { overview: "Overview", executions: "Executions", failures: "Failures", jobs: "Jobs", activity: "Activity" };
const PARENTS = { execution: "executions", record: "failures", job: "jobs" };
const [main, nav, pulse] = [h("main"), h("nav"), h("span")];
let [session, turn, shown] = [null, 0, ""];

async function call(path, options) {
  const headers = { authorization: `Bearer ${sessionStorage.token}`, "content-type": "application/json", "rowgate-user": "console" };
  const response = await fetch(`api/${path}`, { headers, ...options });
  const reply = await response.json();
  if (!response.ok) throw Object.assign(new Error(reply.error), { status: response.status });
  return reply;
}

const get = (path, query = {}) => call(`${path}?${new URLSearchParams(query)}`);

/** Posts what `body` gives, unless that is nothing. */
function button(label, path, body, kind) {
  const onclick = async ({ currentTarget: self, detail: clickCount }) => {
    // The page may have been drawn anew between the clicks of a double click, with another button in this position.
    if (clickCount > 1) return;
    self.disabled = true;
    try {
      const request = await body();
      if (!request) return;
      const reply = await call(path, { method: "POST", body: JSON.stringify(request) });
      toast(reply?.left?.length ? "warn" : "good", reply?.left?.join("\n") || `${label}: accepted`);
      await show(true);
    } catch (error) {
      toast("bad", error.message);
    } finally {
      self.disabled = false;
    }
  };
  return session.may_act && h(kind ? `button.${kind}` : "button", { onclick }, label);
}

/** Unless `forced`, it leaves the page alone while someone is reading or typing in it. */
async function show(forced) {
  const [, name, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const [page, own] = [Object.hasOwn(PAGES, name) ? name : "overview", ++turn];
  let content;
  try {
    content = await PAGES[page](Object.fromEntries(new URLSearchParams(query)));
    pulse.replaceChildren(h("span.pill.good", session.may_act ? "live" : "live, read-only"));
  } catch (error) {
    if (error.status === 401) return signIn("The token is no longer accepted.");
    pulse.replaceChildren(h("span.pill.bad", error.status ? "error" : "offline"));
    content = [notice("bad", error.message)];
  }
  if (own !== turn) return;
  const isInUse = [...main.querySelectorAll("textarea")].some((editor) => editor.value !== editor.defaultValue || editor === document.activeElement)
    || document.querySelector("dialog, details[open], button:disabled") || !getSelection().isCollapsed;
  const next = h("main", content);
  if (forced || (!isInUse && next.innerHTML !== shown)) {
    shown = next.innerHTML;
    main.replaceChildren(...next.childNodes);
  }
  nav.replaceChildren(...Object.entries(TABS).map(([tab, title]) => h(tab === (PARENTS[page] ?? page) ? "a.here" : "a", { href: `#${tab}` }, title)));
  setTimeout(() => own === turn && show(false), 2000);
}

const brand = () => h("a.brand", { href: "#overview" }, "row", h("b", "gate"));

function form(selector, input, submit, ...others) {
  return h(selector, { onsubmit: (event) => (event.preventDefault(), submit(input.value.trim())) }, others[0], input, others.slice(1));
}

function signIn(why) {
  const input = h("input", { type: "password", placeholder: "Token", "aria-label": "Token", required: true });
  session = null;
  document.body.replaceChildren(form("form.card.login", input, (token) => start(token), brand(), notice("bad", why), h("button.main", "Open the console")));
  input.focus();
}

async function start(token) {
  if (!token) return signIn();
  sessionStorage.token = token;
  try {
    session = await get("session");
  } catch (error) {
    return signIn(error.status === 401 ? "That is not the token." : error.message);
  }
  const key = h("input", { type: "search", placeholder: "Search by key", "aria-label": "Search by key" });
  document.body.replaceChildren(h("header", brand(), nav, form("form", key, (key) => (location.hash = `search?${new URLSearchParams({ key })}`)), pulse), main);
  show(true);
}

// A link may bring the token after its #, which no server or proxy sees. It is taken out of the address at once.
const given = new URLSearchParams(location.hash.slice(1)).get("token");
if (given) window.history.replaceState(null, "", location.pathname);
addEventListener("hashchange", () => session && show(true));
start(given ?? sessionStorage.token);
