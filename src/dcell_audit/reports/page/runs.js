
// The list of runs: opening, searching, sorting and links.
(() => {
  const [table, search, status, skipped, count] =
    ["runs", "search", "status", "skipped", "count"].map(id => document.getElementById(id));
  const runs = [...table.tBodies];
  const headers = [...table.tHead.rows[0].cells];
  const COST = headers.length - 1;

  // Building every run's details at the start would take a second for a thousand runs.
  function unpack(run) {
    const cell = run.rows[1].cells[0];
    if (cell.firstElementChild.localName !== "noscript") return;
    cell.innerHTML = cell.textContent;
    cell.dispatchEvent(new Event("unpacked", { bubbles: true }));
  }

  function setOpen(run, isOpen) {
    unpack(run);
    run.classList.toggle("open", isOpen);
    run.querySelector("button").ariaExpanded = isOpen;
  }

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    // Whoever asks for a run finds it, even if it was skipped.
    const withSkipped = skipped.checked || words.length || status.value;
    let shown = 0;
    for (const run of runs) {
      const text = run.dataset.search.toLowerCase();
      const matches = words.every(word => (word === "affected" ? ` ${text} `.includes(" affected ") : text.includes(word)))
        && ["", run.dataset.status].includes(status.value)
        && (withSkipped || run.dataset.status !== "skipped");
      run.classList.toggle("filtered", !matches);
      shown += matches ? 1 : 0;
    }
    const [some, all] = [shown, runs.length].map(n => n.toLocaleString("en"));
    count.value = `${some} of ${all} ${runs.length === 1 ? "run" : "runs"} shown`;
  }

  function key(run, column) {
    const cell = run.rows[0].cells[column];
    return "key" in cell.dataset ? Number(cell.dataset.key) : cell.textContent;
  }

  // Empty cells come last in either direction, and the costliest run first among equals.
  function sort(column) {
    const was = headers[column].ariaSort;
    const descending = was ? was === "ascending" : column === COST;
    headers.forEach(header => header.removeAttribute("aria-sort"));
    headers[column].ariaSort = descending ? "descending" : "ascending";
    const collator = new Intl.Collator("en", { numeric: true });
    const order = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));
    const rows = runs.map(run => ({ run, own: key(run, column), cost: key(run, COST) || 0 }));
    rows.sort((a, b) => (a.own === "") - (b.own === "")
      || order(a.own, b.own) * (descending ? -1 : 1)
      || b.cost - a.cost);
    table.append(...rows.map(row => row.run));
  }

  function reveal(hash) {
    // An address bar leaves some characters as they are that the ids have encoded.
    const run = runs.find(own => unescape(`#${own.id}`) === unescape(hash));
    if (!run) return;
    if (run.classList.contains("filtered")) {
      search.value = status.value = "";
      skipped.checked ||= run.dataset.status === "skipped";
      filter();
    }
    setOpen(run, true);
    run.scrollIntoView();
    run.querySelector("button").focus({ preventScroll: true });
  }

  table.addEventListener("click", ({ target }) => {
    const run = target.closest(".row")?.parentElement;
    if (run && (target.closest("button") || getSelection().isCollapsed)) {
      setOpen(run, !run.classList.contains("open"));
    }
  });
  headers.forEach((header, column) => header.addEventListener("click", () => sort(column)));
  for (const control of [search, status, skipped]) control.addEventListener("input", filter);
  addEventListener("hashchange", () => reveal(location.hash));
  // Following a link to the current address changes no hash.
  document.addEventListener("click", event => {
    if (event.target.closest("a")?.hash !== location.hash) return;
    event.preventDefault();
    reveal(location.hash);
  });

  let unfolded = [];
  addEventListener("beforeprint", () => {
    runs.forEach(unpack);
    unfolded = [...document.querySelectorAll("details:not([open], .inputs)")];
    unfolded.forEach(details => (details.open = true));
    dispatchEvent(new Event("readytoprint"));
  });
  addEventListener("afterprint", () => unfolded.forEach(details => (details.open = false)));

  table.querySelectorAll(".open").forEach(unpack);
  filter();
  reveal(location.hash);
})();
