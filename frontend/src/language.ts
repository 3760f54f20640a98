// Import this before uPlot, which hands navigator.language to Intl as it loads. Under the C locale WebKitGTK gives "C",
// and the error would leave the window blank.

Object.defineProperty(navigator, "language", { value: document.documentElement.lang });
