// <belfry-inbox> and <belfry-preferences>. Load it as a script or as a module. See docs/inbox.md.
(() => {
  "use strict";

  const LABELS = {
    notifications: "Notifications",
    unreadCount: "{count} unread",
    inbox: "Inbox",
    archived: "Archived",
    unread: "Unread",
    markAllRead: "Mark all as read",
    markRead: "Mark as read",
    markUnread: "Mark as unread",
    archive: "Archive",
    unarchive: "Move to inbox",
    more: "Show more",
    empty: "Nothing here.",
    loading: "Loading…",
    offline: "Offline. Reconnecting…",
    expired: "Your session has ended. Sign in again.",
    failed: "That did not work. Try again.",
    preferences: "Notification preferences",
    category: "Category",
    everything: "All notifications",
    required: "Always on",
    saved: "Saved.",
    digest: "How often",
    default: "Default",
    off: "At once",
    daily: "Daily",
    weekly: "Weekly",
    push: "Push",
    sms: "SMS",
    email: "Email",
    webhook: "Webhook",
    chat: "Chat",
  };
  const ICONS = {
    bell: "M6 17v-6a6 6 0 0 1 12 0v6l1.5 1.5h-15zM10 21h4",
    read: "m5 12.5 4.5 4.5L19 7.5",
    unread: "M4 6h16v12H4zM4 7l8 6 8-6",
    archive: "M4 5h16v4H4zM5.5 9v10h13V9M10 13h4",
    unarchive: "M4 5h16v4H4zM5.5 9v10h13V9M12 17v-5m-2 2 2-2 2 2",
  };
  const PAGE = 20, MAX_PAGE = 200;
  const TIMEOUT_MS = 15_000, FIRST_RETRY_MS = 500, LAST_RETRY_MS = 15_000;
  // The server writes to an idle stream every 10 seconds.
  const SILENCE_MS = 25_000;

  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`
    :host {
      --_ground: var(--belfry-background, light-dark(#fff, #161922));
      --_text: var(--belfry-text, light-dark(#171a26, #e8eaf1));
      --_muted: var(--belfry-muted, light-dark(#5b6171, #a3a9ba));
      --_line: var(--belfry-border, light-dark(#dfe1e8, #303647));
      --_accent: var(--belfry-accent, light-dark(#3d46c9, #99a2ff));
      --_radius: var(--belfry-radius, 12px);
      --_well: color-mix(in srgb, var(--_text) 6%, var(--_ground));
      display: block; color-scheme: light dark;
    }
    :host(belfry-inbox:not([inline])) { display: inline-block; vertical-align: middle; }
    :host([hidden]), [hidden] { display: none !important; }
    * { box-sizing: border-box; margin: 0; }
    :focus-visible { outline: 2px solid var(--_accent); outline-offset: -2px; }
    button { padding: 6px 10px; border: 0; border-radius: 8px; background: none; color: inherit; font: inherit; cursor: pointer; }
    svg { display: block; width: 18px; height: 18px; fill: none; stroke: currentColor; stroke-width: 1.7; stroke-linecap: round; stroke-linejoin: round; }
    small, time { display: block; color: var(--_muted); font-size: .86em; font-weight: 400; }
    .spoken { position: absolute; width: 1px; height: 1px; overflow: hidden; clip-path: inset(50%); white-space: nowrap; }
    .bell { position: relative; display: block; padding: 10px; }
    .bell svg { width: 24px; height: 24px; }
    .bell.offline svg { opacity: .5; }
    .count { position: absolute; inset-block-start: 1px; inset-inline-end: 0; min-width: 18px; padding: 0 5px; border-radius: 9px; background: var(--_muted); color: var(--_ground); font: 600 11px/18px system-ui; }
    .count.new { background: var(--_accent); }
    .panel { padding: 0; border: 1px solid var(--_line); border-radius: var(--_radius); background: var(--_ground); color: var(--_text); font-family: var(--belfry-font, inherit); font-size: var(--belfry-font-size, 14px); font-weight: 400; line-height: 1.45; text-align: start; white-space: normal; overflow: auto; max-height: var(--belfry-height, none); }
    .panel[popover] { width: var(--belfry-width, 400px); max-height: var(--belfry-height, min(560px, 80vh)); margin: 4px; position-area: block-end span-inline-start; position-try-fallbacks: flip-inline, flip-block, flip-inline flip-block, block-end span-all; box-shadow: 0 8px 28px #0003; }
    @media (max-width: 480px) { .panel[popover] { width: calc(100vw - 16px); position-area: block-end span-all; position-try-fallbacks: flip-block; } }
    .tools { display: flex; flex-wrap: wrap; gap: 2px; padding: 8px; color: var(--_muted); }
    .tools [aria-pressed=true], .panel button:not(.open):hover { background: var(--_well); color: var(--_text); }
    .all { margin-inline-start: auto; }
    .all, .more { color: var(--_accent); }
    .more { width: 100%; padding: 12px; border-radius: 0; }
    .status:not(:empty) { position: sticky; inset-block: 0; z-index: 2; padding: 8px 16px; background: var(--_well); }
    .empty { padding: 32px 16px; color: var(--_muted); text-align: center; }
    ul { padding: 0; list-style: none; }
    li, .empty, .more, tbody tr { border-block-start: 1px solid var(--_line); }
    li { position: relative; display: flex; align-items: start; padding-inline-end: 8px; }
    li.unread::before { content: ""; position: absolute; inset-block-start: 19px; inset-inline-start: 10px; border: 4px solid var(--_accent); border-radius: 50%; }
    li > button:not(.open) { margin-block-start: 6px; padding: 8px; color: var(--_muted); }
    .open { display: flex; flex: 1; gap: 10px; min-width: 0; padding: 12px 8px; padding-inline-start: 26px; color: inherit; text-align: start; text-decoration: none; overflow-wrap: anywhere; }
    a.open:hover .text { text-decoration: underline; }
    .open img { flex: none; width: 40px; height: 40px; border-radius: 8px; object-fit: cover; }
    .open b { display: block; font-weight: 600; }
    .text { white-space: pre-line; }
    .grid { container-type: inline-size; }
    table { width: 100%; border-collapse: collapse; }
    th, td { padding: 10px 8px; font-weight: 500; text-align: center; }
    thead th { color: var(--_muted); font-size: .86em; }
    th:first-child { padding-inline-start: 16px; text-align: start; }
    tbody th { overflow-wrap: anywhere; }
    label { display: inline-flex; align-items: center; gap: 6px; min-height: 24px; font-weight: 400; vertical-align: middle; }
    label span { display: none; }
    input { width: 18px; height: 18px; accent-color: var(--_accent); }
    input:focus-visible { outline-offset: 2px; }
    select { padding: 4px; border: 1px solid var(--_line); border-radius: 6px; background: var(--_ground); color: inherit; font: inherit; }
    @container (max-width: 520px) {
      thead, td:empty { display: none; }
      tbody tr { display: flex; flex-wrap: wrap; gap: 6px 16px; padding: 12px 16px; }
      tbody tr:first-child { border: 0; }
      tbody th:first-child { flex-basis: 100%; padding: 0; font-weight: 600; }
      td { padding: 0; }
      label span { display: inline; }
      select { order: 1; }
    }
  `);

  /** Sets attributes, and removes those that are false or null. */
  function set(node, attributes) {
    for (const [name, value] of Object.entries(attributes)) {
      if (value === false || value == null) node.removeAttribute(name);
      else node.setAttribute(name, value === true ? "" : value);
    }
    return node;
  }

  /** Strings become text, never markup, since rows hold other people's words. */
  function make(tag, { onclick, onchange, ...attributes } = {}, ...children) {
    const node = Object.assign(set(document.createElement(tag), attributes), { onclick, onchange });
    node.append(...children.filter(Boolean));
    return node;
  }

  function icon(name) {
    const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
    svg.append(set(path, { d: ICONS[name] }));
    return set(svg, { viewBox: "0 0 24 24", "aria-hidden": "true" });
  }

  /** A screen reader would repeat a live region whose text is set again. */
  function say(node, text) {
    if (node.textContent !== text) node.textContent = text;
  }

  /** Null for a scheme such as `javascript:`. */
  function safeUrl(text) {
    const url = text && URL.parse(text, document.baseURI);
    return url && /^(https?|mailto|tel):$/.test(url.protocol) ? url.href : null;
  }

  /** The server will not take the token, and no better one can be had. */
  class Refused extends Error {}

  /** One user's access to the API. It ends when the element leaves or its attributes change. */
  class Client {
    #ended = new AbortController();
    #element; #token; #renewal;

    constructor(element) {
      this.#element = element;
      this.#token = element.token;
      this.base = `${element.url.replace(/\/+$/, "")}/v1/users/${encodeURIComponent(element.user)}`;
      this.signal = this.#ended.signal;
    }

    end() {
      this.#ended.abort();
    }

    async fetch(path, { signal = AbortSignal.timeout(TIMEOUT_MS), ...options }) {
      for (let isRetry = false; ; isRetry = true) {
        const token = this.#token;
        const headers = token ? { Authorization: `Bearer ${token}` } : {};
        const reply = await fetch(this.base + path, { ...options, headers, signal, cache: "no-store" });
        if (reply.ok) return reply;
        if (![401, 403].includes(reply.status)) throw new Error(`Belfry answered ${reply.status}`);
        if (isRetry || this.signal.aborted || !this.#element.renewToken) throw new Refused();
        if (token === this.#token) await (this.#renewal ??= this.#renew().finally(() => (this.#renewal = null)));
      }
    }

    /** With a body it outlives the page, as it must when a row's link is followed. */
    async json(path, method = "GET", body = undefined) {
      const reply = await this.fetch(path, { method, body: JSON.stringify(body), keepalive: Boolean(body) });
      const answer = await reply.json();
      this.signal.throwIfAborted();
      return answer;
    }

    /** Waits longer after each failure, but no longer than until the network is back. */
    pause(failures) {
      const delay = Math.min(FIRST_RETRY_MS * 2 ** failures, LAST_RETRY_MS) * (0.5 + Math.random() / 2);
      const signal = AbortSignal.timeout(Math.round(delay));
      return new Promise((resume) => {
        setTimeout(resume, delay);
        addEventListener("online", resume, { signal });
      });
    }

    async #renew() {
      const token = await this.#element.renewToken(this.#element.user);
      if (!token) throw new Refused();
      this.#token = token;
    }
  }

  /** Passes each event of one connection to `tell`. Throws unless the server ends it. */
  async function readStream(client, tell) {
    const cut = new AbortController(), abort = () => cut.abort();
    const signal = AbortSignal.any([cut.signal, client.signal]);
    addEventListener("offline", abort, { signal });
    let watchdog = setTimeout(abort, SILENCE_MS), unread = "";
    try {
      const reply = await client.fetch("/inbox/stream", { signal });
      const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
      tell("open");
      for (let chunk; !(chunk = await reader.read()).done; ) {
        clearTimeout(watchdog);
        watchdog = setTimeout(abort, SILENCE_MS);
        const events = (unread + chunk.value).split("\n\n");
        unread = events.pop();
        for (const event of events) {
          const [, kind, data] = event.match(/^event: (\w+)\ndata: (.*)/s) ?? [];
          if (kind) tell(kind, JSON.parse(data));
        }
      }
    } finally {
      clearTimeout(watchdog);
      abort();
    }
  }

  /** Whichever tab holds the lock reads the stream, and passes its events to the others. */
  async function follow(client, hear) {
    const { signal } = client, name = `belfry ${new URL(client.base, document.baseURI)}`;
    const tabs = new BroadcastChannel(name);
    tabs.onmessage = ({ data }) => hear(...data);
    signal.addEventListener("abort", () => tabs.close());
    let failures = 0;
    const tell = (...event) => {
      if (signal.aborted) return;
      if (event[0] === "open") failures = 0;
      if (navigator.locks) tabs.postMessage(event);
      hear(...event);
    };
    const lead = () => readStream(client, tell);
    while (!signal.aborted) {
      try {
        // A page that is not on HTTPS has no locks.
        await (navigator.locks ? navigator.locks.request(name, { signal }, lead) : lead());
      } catch (error) {
        if (error instanceof Refused) hear("expired"); // Another tab's token may still be good.
        else tell("offline");
      }
      await client.pause(failures++);
    }
  }

  /** What both elements share: attributes, labels, and work that runs in order for one user. */
  class BelfryElement extends HTMLElement {
    static observedAttributes = ["url", "user", "token"];
    #labels = {}; #renewToken; #shown; #isRestarting = false; #isRetrying = false;
    #work = Promise.resolve();

    constructor() {
      super();
      this.attachShadow({ mode: "open" }).adoptedStyleSheets = [sheet];
    }

    get url() { return this.getAttribute("url") ?? ""; }
    set url(value) { set(this, { url: value }); }
    get user() { return this.getAttribute("user") ?? ""; }
    set user(value) { set(this, { user: value }); }
    get token() { return this.getAttribute("token") ?? ""; }
    set token(value) { set(this, { token: value }); }
    get labels() { return this.#labels; }
    set labels(value) { this.#labels = value ?? {}; this.redraw(); }
    get renewToken() { return this.#renewToken; }
    set renewToken(value) {
      const isFirst = !this.#renewToken;
      this.#renewToken = value;
      if (value && isFirst && this.problem === "expired") this.#restart();
    }

    connectedCallback() {
      // A property that was set before this file loaded would hide its accessor.
      for (const name of ["url", "user", "token", "labels", "renewToken", "inline", "format"]) {
        if (!Object.hasOwn(this, name)) continue;
        const value = this[name];
        delete this[name];
        this[name] = value;
      }
      this.#restart();
    }

    disconnectedCallback() { this.#restart(); }

    attributeChangedCallback(name, old, value) {
      if (name === "inline") this.redraw();
      else if (old !== value) this.#restart();
    }

    label(name) {
      return this.#labels[name] ?? LABELS[name] ?? name;
    }

    redraw() {
      if (this.#shown !== undefined) this.draw();
    }

    /** Runs `step` after those before it, unless the user has changed. A `problem` names its failure. */
    inOrder(step, problem) {
      const client = this.client;
      this.#work = this.#work.then(async () => {
        if (!client || client.signal.aborted) return;
        try {
          await step(client);
        } catch (error) {
          if (client.signal.aborted) return;
          if (error instanceof Refused) this.expire();
          else if ((this.problem = problem) === "offline") this.#retry(client);
        }
        this.draw();
      });
    }

    reload(failures = 0) {
      this.failures = failures;
      this.inOrder(async (client) => {
        await this.load(client);
        this.problem = null;
      }, "offline");
    }

    expire() {
      if (this.problem !== "expired") this.emit("expired");
      this.clear();
      this.problem = "expired";
    }

    emit(name, detail) {
      const options = { detail, bubbles: true, composed: true, cancelable: true };
      return this.dispatchEvent(new CustomEvent(`belfry-${name}`, options));
    }

    async #retry(client) {
      if (this.#isRetrying === client) return;
      this.#isRetrying = client;
      await client.pause(this.failures);
      if (client.signal.aborted) return;
      this.#isRetrying = false;
      this.reload(this.failures + 1);
    }

    /** It waits a moment, so that a framework can change several attributes, or move the element. */
    async #restart() {
      if (this.#isRestarting) return;
      this.#isRestarting = true;
      await null;
      this.#isRestarting = false;
      this.client?.end();
      this.client = this.isConnected && this.user ? new Client(this) : null;
      const shown = JSON.stringify([this.client?.base, Boolean(this.token)]);
      if (shown !== this.#shown) this.clear();
      [this.#shown, this.problem, this.#work] = [shown, null, Promise.resolve()];
      this.draw();
      if (this.client) this.start(this.client);
    }
  }

  class Inbox extends BelfryElement {
    static observedAttributes = [...BelfryElement.observedAttributes, "inline"];
    #items = new Map(); #isArchive = false; #isLive = true; #isMarkingSeen = false;
    #rows; #next; #counts; #format; #parts;

    constructor() {
      super();
      const parts = (this.#parts = {
        count: make("span", { "aria-hidden": "true", part: "count" }),
        announcement: make("span", { class: "spoken", role: "status" }),
        inbox: make("button", { onclick: () => this.#showArchive(false) }),
        archived: make("button", { onclick: () => this.#showArchive(true) }),
        markAllRead: make("button", { class: "all", onclick: () => this.#mark("read", { all: true }) }),
        status: make("p", { class: "status", role: "status", part: "status" }),
        list: make("ul", { role: "list" }),
        empty: make("p", { class: "empty" }),
        more: make("button", { class: "more", onclick: () => this.inOrder((client) => this.#loadMore(client), "failed") }),
      });
      parts.bell = make("button", { popovertarget: "panel", "aria-haspopup": "dialog", part: "bell" }, icon("bell"), parts.count);
      const tools = make("div", { class: "tools" }, parts.inbox, parts.archived, parts.markAllRead);
      parts.panel = make("div", { id: "panel", class: "panel", part: "panel" }, tools, parts.status, parts.list, parts.empty, parts.more);
      parts.panel.onbeforetoggle = () => void (parts.panel.matches(":focus-within") && parts.bell.focus());
      parts.panel.ontoggle = () => this.redraw();
      this.shadowRoot.append(parts.bell, parts.panel, parts.announcement);
    }

    get inline() { return this.hasAttribute("inline"); }
    set inline(value) { set(this, { inline: value === "" || Boolean(value) }); }
    get format() { return this.#format; }
    set format(value) { this.#format = value; this.redraw(); }

    clear() {
      [this.#rows, this.#next, this.#counts, this.#isArchive] = [null, null, { unread: 0, unseen: 0 }, false];
    }

    start(client) {
      [this.#isLive, this.#isMarkingSeen] = [true, false];
      const { signal } = client;
      document.addEventListener("visibilitychange", () => this.draw(), { signal });
      const clock = setInterval(() => this.draw(), 60_000);
      signal.addEventListener("abort", () => clearInterval(clock));
      follow(client, (kind, news) => signal.aborted || this.#hear(kind, news));
      this.reload();
    }

    /** As many rows as were shown before. */
    async load(client) {
      const rows = new Map(), wanted = Math.max(this.#rows?.size ?? 0, PAGE);
      let page;
      do page = await this.#readPage(client, rows, page?.next, Math.min(wanted - rows.size, MAX_PAGE));
      while (page.next && rows.size < wanted);
      [this.#rows, this.#next, this.#counts] = [rows, page.next, page];
    }

    async #readPage(client, rows, cursor, limit) {
      const page = await client.json(`/inbox?archived=${this.#isArchive}&limit=${limit}&cursor=${cursor ?? ""}`);
      for (const row of page.items) rows.set(row.notification_id, row);
      return page;
    }

    async #loadMore(client) {
      if (!this.#next) return;
      const page = await this.#readPage(client, this.#rows, this.#next, PAGE);
      [this.#next, this.problem] = [page.next, null];
      const hasFocus = this.shadowRoot.activeElement === this.#parts.more;
      this.draw();
      if (hasFocus) this.#items.get(page.items[0]?.notification_id)?.firstChild.focus();
    }

    #hear(kind, news) {
      if (kind === "open" || kind === "offline") {
        this.#isLive = kind === "open";
        // The stream replays nothing, so each connection starts with a fresh list.
        return this.#isLive ? this.reload() : this.draw();
      }
      this.inOrder(async (client) => {
        if (kind === "expired") this.expire();
        else if (!this.#rows) return;
        else if (this.#isArchive) await (kind === "unread" && this.load(client));
        else if (kind === "unread") this.#counts = news;
        else if (kind === "remove") this.#rows.delete(news.notification_id);
        // A row below those that are shown comes with its own page.
        else if (kind === "upsert" && news.position >= Number(this.#next)) this.#rows.set(news.notification_id, news);
      }, "offline");
    }

    #showArchive(isArchive) {
      this.inOrder(() => ([this.#isArchive, this.#rows, this.#next] = [isArchive, null, null]));
      this.reload();
    }

    /** The request leaves at once, before a link can take the page away. */
    #mark(action, selection) {
      const sent = this.client?.json(`/inbox/${action}`, "POST", selection);
      sent?.catch(() => {});
      this.inOrder(async (client) => {
        await sent;
        await this.load(client);
        this.problem = null;
      }, "failed");
    }

    #markSeen() {
      this.#isMarkingSeen = true;
      this.inOrder(async (client) => {
        this.#counts = await client.json("/inbox/seen", "POST", { all: true }).finally(() => (this.#isMarkingSeen = false));
      }, "offline");
    }

    draw() {
      const parts = this.#parts, { unread, unseen } = this.#counts;
      const problem = this.problem === "expired" || this.#isLive ? this.problem : "offline";
      const isOpen = this.inline || parts.panel.matches(":popover-open");
      const [title, count] = [this.label("notifications"), this.label("unreadCount").replace("{count}", unread)];
      const summary = [unread && count, problem && this.label(problem)].filter(Boolean);
      const name = [title, ...summary].join(", ");
      set(parts.bell, { class: problem ? "bell offline" : "bell", hidden: this.inline, "aria-label": name, title: name, "aria-expanded": `${isOpen}` });
      set(parts.count, { class: unseen ? "count new" : "count", hidden: !unread }).textContent = unread > 99 ? "99+" : unread;
      set(parts.panel, { popover: !this.inline, role: this.inline ? "region" : "dialog", "aria-label": title });
      say(parts.announcement, unread ? count : "");
      say(parts.status, problem ? this.label(problem) : "");
      for (const name of ["inbox", "archived", "markAllRead", "more"]) say(parts[name], this.label(name));
      set(parts.inbox, { "aria-pressed": `${!this.#isArchive}` });
      set(parts.archived, { "aria-pressed": `${this.#isArchive}` });
      set(parts.markAllRead, { hidden: this.#isArchive });
      set(parts.more, { hidden: !this.#next });
      const isEmpty = this.#rows ? !this.#rows.size && !this.#next : this.client && !problem;
      say(set(parts.empty, { hidden: !isEmpty }), this.label(this.#rows ? "empty" : "loading"));
      this.#drawRows();
      if (unseen && isOpen && !(document.hidden || problem || this.#isArchive || this.#isMarkingSeen)) this.#markSeen();
    }

    /** A row that has not changed keeps its node. Focus stays on the same control, or goes to a neighbour's. */
    #drawRows() {
      const { list, inbox } = this.#parts, focused = this.shadowRoot.activeElement;
      const [holder, before] = [focused?.closest("li"), this.#items];
      const [place, control] = [[...list.children].indexOf(holder), [...(holder?.children ?? [])].indexOf(focused)];
      const rows = [...(this.#rows?.values() ?? [])].sort((a, b) => b.position - a.position);
      const language = this.closest("[lang]")?.lang;
      this.#items = new Map(rows.map((row) => {
        const [shown, id] = [{ ...row, ...this.#format?.(row) }, row.notification_id];
        const content = JSON.stringify([{ ...shown, seen: null }, this.labels]);
        const item = before.get(id)?.content === content ? before.get(id) : Object.assign(this.#item(row, shown), { content, rowId: id });
        say(item.querySelector("time"), ago(row.updated_at, language));
        return [id, item];
      }));
      for (const [id, item] of before) if (this.#items.get(id) !== item) item.remove();
      const items = [...this.#items.values()];
      let following = list.firstChild;
      for (const item of items) {
        if (item === following) following = following.nextSibling;
        else list.insertBefore(item, following);
      }
      if (!holder || this.shadowRoot.activeElement === focused) return;
      const heir = this.#items.get(holder.rowId) ?? items[place] ?? items.at(-1);
      (heir?.children[control] ?? inbox).focus({ preventScroll: true });
    }

    #item(row, { title, rendered_text, url, image }) {
      const [href, src, selection] = [safeUrl(url), safeUrl(image), { ids: [row.notification_id] }];
      const select = (event) => {
        if (!row.read) this.#mark("read", selection);
        if (!this.emit("select", row)) event.preventDefault();
      };
      const picture = src && make("img", { alt: "", loading: "lazy", referrerpolicy: "no-referrer", src });
      if (picture) picture.onerror = () => picture.remove();
      const id = `row-${row.notification_id}`;
      const words = make("span", { id },
        !row.read && make("span", { class: "spoken" }, `${this.label("unread")}: `),
        title && make("b", {}, make("bdi", {}, title)),
        make("bdi", { class: "text" }, rendered_text),
        make("time", { datetime: row.updated_at }));
      const tool = (action, label) => make("button",
        { "aria-label": this.label(label), title: this.label(label), "aria-describedby": id, onclick: () => this.#mark(action, selection) },
        icon(action));
      return make("li", { class: !row.read && "unread", part: row.read ? "row" : "row unread" },
        make(href ? "a" : "button", { class: "open", href, onclick: select }, picture, words),
        row.read ? tool("unread", "markUnread") : tool("read", "markRead"),
        row.archived ? tool("unarchive", "unarchive") : tool("archive", "archive"));
    }
  }

  const timeFormats = new Map();

  function ago(time, language) {
    if (!timeFormats.has(language)) {
      let locale;
      try {
        locale = new Intl.Locale(language);
      } catch {} // The page names no language, or no valid one, so the browser's is used.
      timeFormats.set(language, new Intl.RelativeTimeFormat(locale, { numeric: "auto" }));
    }
    const seconds = (Date.now() - Date.parse(time)) / 1000;
    const [unit, size] = [["day", 86_400], ["hour", 3600], ["minute", 60]].find((each) => seconds >= each[1]) ?? ["second", Infinity];
    return timeFormats.get(language).format(-Math.floor(Math.max(seconds, 0) / size), unit);
  }

  class Preferences extends BelfryElement {
    #status = make("p", { class: "status", role: "status", part: "status" });
    #table = make("table");
    #effective; #drawn; #saving = 0; #isSaved = false;

    constructor() {
      super();
      this.shadowRoot.append(make("div", { class: "panel grid", part: "panel" }, this.#table, this.#status));
    }

    clear() {
      [this.#effective, this.#isSaved] = [null, false];
    }

    start({ signal }) {
      this.#saving = 0;
      // They may have been changed in another tab, or by an unsubscribe link.
      document.addEventListener("visibilitychange", () => document.hidden || this.reload(), { signal });
      addEventListener("offline", () => this.reload(), { signal });
      this.reload();
    }

    async load(client) {
      this.#effective = await client.json("/preferences/effective");
    }

    #save(change) {
      [this.#isSaved, this.#drawn] = [false, null];
      this.#saving++;
      this.draw();
      this.inOrder(async (client) => {
        try {
          await client.json("/preferences", "PUT", { ...change, source: "belfry-preferences" });
          await this.load(client);
          [this.#isSaved, this.problem] = [true, null];
        } finally {
          if (client === this.client) this.#saving--;
        }
      }, "failed");
    }

    draw() {
      const state = this.problem ?? (this.#effective ? this.#isSaved && "saved" : this.client && "loading");
      say(this.#status, state ? this.label(state) : "");
      const content = JSON.stringify([this.#effective, this.labels]);
      // While a change is on its way, the controls are ahead of what the server has said.
      if (content === this.#drawn || (this.#saving && this.#effective)) return;
      this.#drawn = content;
      const focused = this.shadowRoot.activeElement?.id;
      set(this.#table, { "aria-label": this.label("preferences"), hidden: !this.#effective });
      this.#table.replaceChildren(...(this.#effective ? this.#sections(this.#effective) : []));
      this.shadowRoot.getElementById(focused)?.focus();
    }

    #sections({ categories, channels }) {
      const names = Object.keys(channels).filter((name) => !categories.length || categories.some((each) => name in each.channels));
      const control = (node, title, name) => make("label", {}, set(node, { "aria-label": `${title}: ${this.label(name)}` }), make("span", {}, this.label(name)));
      const box = (id, title, name, checked, disabled, change) => {
        const onchange = (event) => this.#save(change({ [name]: event.target.checked }));
        return control(make("input", { type: "checkbox", id: `${name}/${id}`, checked, disabled, onchange }), title, name);
      };
      const row = (heading, cells) => make("tr", { part: "row" }, make("th", { scope: "row" }, ...heading), ...cells.map((cell) => make("td", {}, cell)));
      const everything = this.label("everything");
      const rows = categories.map(({ id, label, required, digest, channels: own }) => {
        const change = (choice) => ({ categories: { [id]: choice } });
        const canDigest = !required && Object.keys(own).some((name) => name !== "inbox");
        const options = [...new Set(["default", "off", "daily", "weekly", digest ?? "default"])]
          .map((value) => make("option", { value, selected: value === (digest ?? "default") }, this.label(value)));
        const onchange = ({ target }) => this.#save(change({ digest: target.value === "default" ? null : target.value }));
        return row([make("bdi", {}, label), required && make("small", {}, this.label("required"))], [
          ...names.map((name) => name in own && box(id, label, name, own[name], required || !channels[name], change)),
          canDigest && control(make("select", { id: `digest/${id}`, onchange }, ...options), label, "digest"),
        ]);
      });
      return [
        make("thead", {}, make("tr", {}, ...["category", ...names, "digest"].map((name) => make("th", { scope: "col" }, this.label(name))))),
        make("tbody", {}, row([everything], [...names.map((name) => box("", everything, name, channels[name], false, (choice) => ({ channels: choice }))), null]), ...rows),
      ];
    }
  }

  for (const [name, kind] of [["belfry-inbox", Inbox], ["belfry-preferences", Preferences]]) {
    if (!customElements.get(name)) customElements.define(name, kind);
  }
})();
