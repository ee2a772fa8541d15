// Applies the chosen theme before the first paint, which a module would be too late for.

document.documentElement.dataset.theme = localStorage.getItem("rsc.theme") ?? "auto";
