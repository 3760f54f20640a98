// Package frontend holds the window's page: TypeScript in src, which `npm run build` turns into dist.
//
// Only a build with Wails' production tag embeds dist, and it fails if dist is missing. Vet, tests and the bindings
// generator open no window, so they work without Node.
package frontend
