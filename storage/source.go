package storage

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"sluice/storage/internal/checkpoint"
	"sluice/storage/internal/hub"
	"sluice/storage/internal/remote"
)

// origin is where a checkpoint is: in a folder, or else on the hub. Or it is where a finished pack is.
type origin struct {
	dir   string
	pack  *Source
	ref   hub.Ref
	label string // owner/repo, or the folder's name
}

func (o origin) defaultName() string { return defaultName(path.Base(o.label)) }

// source returns a text that locate reads back.
func (o origin) source() string {
	if o.dir != "" {
		return o.dir
	}
	if o.pack != nil {
		return o.pack.URL
	}
	return o.ref.String()
}

// digest is the same for every way to write a source. A repository's current snapshot in the cache counts as the repository.
func (o origin) digest() string {
	identity := strings.ToLower(o.ref.Repo) + "@" + o.ref.Revision
	if o.pack != nil {
		identity = o.pack.URL
	}
	if o.dir != "" {
		resolved, _ := filepath.EvalSymlinks(o.dir)
		identity = cmp.Or(resolved, o.dir)
		if current, repo, _ := hub.ResolveCacheFolder(filepath.Dir(o.dir)); repo != "" && current == o.dir {
			identity = strings.ToLower(repo) + "@" + hub.DefaultRevision
		}
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(identity)))
}

// locate makes sense of what the user typed, without using the network. A path that exists beats a repository.
func locate(source string, settings hub.Settings) (origin, error) {
	if strings.TrimSpace(source) == "" {
		return origin{}, notAModel("the source is empty: give a folder, owner/repo or its URL")
	}
	if source == "~" || strings.HasPrefix(source, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return origin{}, err
		}
		source = home + source[1:]
	}
	info, err := os.Stat(source)
	if err == nil {
		return locateOnDisk(source, info)
	}
	if errors.Is(err, fs.ErrPermission) {
		return origin{}, fmt.Errorf("%w: allow Sluice to read it", err)
	}
	if namesPack(source, settings) {
		pack, err := remote.Parse(source)
		label, _ := url.PathUnescape(path.Base(pack.URL)) // which has been parsed
		return origin{pack: &pack, label: label}, err
	}
	ref, err := hub.ParseRef(strings.TrimSpace(source), settings.Endpoint)
	if err != nil && isMistypedURL(source) {
		return origin{}, notAModel("there is no such file or folder, and a URL starts with http://, https:// or s3://: " +
			"give one such as http://HOST:PORT/packs/NAME")
	}
	if errors.Is(err, hub.ErrNotRef) {
		return origin{}, notAModelf("there is no such file or folder as %s: give a model's folder, owner/repo or its URL", source)
	}
	return origin{ref: ref, label: ref.Repo}, err
}

// addressPattern matches a text with a colon before its first slash: after a scheme or a user, or before a port.
var addressPattern = regexp.MustCompile(`^[^/]+:`)

// isMistypedURL reports whether a text that is no path was meant for a URL, and so may hold a password.
func isMistypedURL(text string) bool { return addressPattern.MatchString(text) && !remote.IsURL(text) }

func namesPack(source string, settings hub.Settings) bool {
	return remote.IsURL(source) && !hub.IsURL(strings.TrimSpace(source), settings.Endpoint)
}

// NamesPack reports whether an import's source is the URL of a pack, rather than a checkpoint.
func NamesPack(source string) bool { return namesPack(source, hub.SettingsFromEnvironment()) }

// Shown returns an import's source without the credentials that a URL may hold.
func Shown(source string) string {
	if !strings.Contains(source, "://") && (!isMistypedURL(source) || !strings.ContainsAny(source, "@?")) {
		return source
	}
	if parsed, err := remote.Parse(source); err == nil {
		return parsed.URL
	}
	return "that URL"
}

func locateOnDisk(source string, info fs.FileInfo) (origin, error) {
	dir, err := filepath.Abs(source) // links are not resolved: a file in a cached snapshot points out of its folder
	if err != nil {
		return origin{}, err
	}
	if !info.IsDir() {
		dir = filepath.Dir(dir)
		if err := refuseFile(dir, info); err != nil {
			return origin{}, err
		}
	}
	dir, repo, err := hub.ResolveCacheFolder(dir)
	if err != nil {
		return origin{}, err
	}
	return origin{dir: dir, label: cmp.Or(repo, filepath.Base(dir))}, refuseFolder(dir)
}

// open lists the checkpoint's files. For a repository that cannot be asked, a complete cached snapshot will do.
func (j *importJob) open(ctx context.Context) (err error) {
	from, settings := j.from, j.settings
	if from.dir != "" {
		j.source, err = checkpoint.OpenFolder(from.dir)
		return err
	}
	cached := completeSnapshot(ctx, settings.CachedSnapshot(from.ref))
	client := hub.NewClient(settings)
	if cached != nil {
		client.AskOnce() // there is no reason to keep the user waiting
	}
	repo, err := client.Open(ctx, from.ref)
	switch {
	case err == nil:
		j.source, j.downloads, j.revision = repo, true, from.ref.Repo+"@"+repo.Commit
	case errors.Is(err, hub.ErrUnreachable) && cached != nil:
		j.source = cached
		j.note("The hub was not reached, so the copy in the Hugging Face cache was imported.")
	case errors.Is(err, hub.ErrUnreachable):
		return fmt.Errorf("%w (the Hugging Face cache has no complete copy)", err)
	default:
		return err
	}
	return nil
}

// completeSnapshot opens a cached snapshot if it has its weights and the required documents, or returns nil.
func completeSnapshot(ctx context.Context, dir string) *checkpoint.Folder {
	folder, err := checkpoint.OpenFolder(dir)
	if err != nil {
		return nil
	}
	for _, document := range checkpoint.Documents {
		if _, exists := folder.Files()[document.Name]; document.Required && !exists {
			return nil
		}
	}
	if _, err := checkpoint.Shards(ctx, folder); err != nil {
		return nil
	}
	return folder
}
