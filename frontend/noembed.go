//go:build !production

package frontend

import "embed"

// Assets is empty in a build that cannot open a window.
var Assets embed.FS
