//go:build production

package frontend

import "embed"

// Assets is the built page. Wails finds index.html inside it.
//
//go:embed all:dist
var Assets embed.FS
