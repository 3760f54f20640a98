// Package storage turns checkpoints into packs, keeps the packs in a library and reads weights from them.
//
// A pack is a folder that needs nothing from its source: manifest.json, the config, tokenizer and template, dense.bin,
// one file of experts a layer and one for any table. Each weight or expert is one record with a checksum, and each part
// of a record starts on [Alignment].
// docs/pack-format.md draws the files. A published pack is never written again, unless it is remote: such a pack leaves
// experts on servers, reads them through a disk cache (tiers.go), and may fetch more of them later (keep.go).
//
// A [Library] is a folder of packs that several processes may share. A pack appears in it, or leaves it, by one
// rename, so a kill or a full disk leaves the others whole. Work in progress sits in a hidden, locked folder.
//
// This package knows no architecture. [Library.Import] asks its caller for a [Blueprint], matches it against the
// checkpoint's headers and lays the whole pack out before it reads any weight. It then converts small pieces in the
// order of the source, so memory stays flat and a download is read in long ranges. In order: the find files turn
// specs into weights, layout.go turns those into pieces, convert.go reads and writes them and piece.go does their maths.
//
// Reads bypass the page cache and land in the caller's memory. The trap: a read may overwrite a part's spare capacity,
// up to the next multiple of [Alignment]. Limit the capacity (pool[a:b:b]) wherever something else lies behind a part.
package storage
