package checkpoint

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"sluice/storage/internal/safetensors"
)

// headerReaders is how many headers are fetched at once. Each costs a hub two round trips.
const headerReaders = 4

// Tensor is a tensor and the file that holds it.
type Tensor struct {
	safetensors.Tensor
	File string
}

// Read returns the bytes of a small tensor.
func (t *Tensor) Read(ctx context.Context, source Source) ([]byte, error) {
	return readRange(ctx, source, t.File, t.Offset, t.Size)
}

// Shards returns the names of the files that hold the weights.
func Shards(ctx context.Context, source Source) ([]string, error) {
	text, err := index.Read(ctx, source)
	if err != nil {
		return nil, err
	}
	shards, err := chooseShards(source.Files(), text)
	if folder, ok := source.(*Folder); ok && err != nil {
		err = cmp.Or(folder.brokenLink, err)
	}
	return shards, err
}

var numberedShard = regexp.MustCompile(`^(.*-)(\d{1,6})-of-(\d{1,6})\.safetensors$`)

// chooseShards trusts the index if all its files exist. Published indexes are sometimes stale, so failing that it
// takes the one complete numbered set, and then the one single file.
func chooseShards(files map[string]int64, indexText []byte) ([]string, error) {
	var parsed struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if indexText != nil {
		if err := json.Unmarshal(indexText, &parsed); err != nil {
			return nil, fmt.Errorf("%s is not understood (%w): download it again or delete it", index.Name, err)
		}
	}
	indexed := slices.Compact(slices.Sorted(maps.Values(parsed.WeightMap)))
	missing := slices.DeleteFunc(slices.Clone(indexed), func(name string) bool { _, ok := files[name]; return ok })
	if len(indexed) > 0 && len(missing) == 0 {
		return indexed, nil
	}

	incomplete := len(missing) < len(indexed) // a part of some set is here
	var sets [][]string
	var singles []string
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if path.Ext(name) != ".safetensors" || hasPrefix(name, ".", "consolidated", "adapter") {
			continue
		}
		if !numberedShard.MatchString(name) {
			singles = append(singles, name)
		} else if set, absent := numberedSet(name, files); absent != "" {
			missing, incomplete = append(missing, absent), true
		} else if set[0] == name {
			sets = append(sets, set)
		}
	}
	switch {
	case len(sets) == 1:
		return sets[0], nil
	case slices.Contains(singles, "model.safetensors"):
		return []string{"model.safetensors"}, nil
	case len(sets) == 0 && len(singles) == 1 && !incomplete:
		return singles, nil
	case len(sets) == 0 && len(missing) > 0:
		return nil, fmt.Errorf("the weight file %s is missing: finish the download, then import again", missing[0])
	case len(sets) > 0 || len(singles) > 0:
		for _, set := range sets {
			singles = append(singles, set[0])
		}
		return nil, fmt.Errorf("there are several sets of weights (%s): put the model in a folder of its own",
			strings.Join(singles, ", "))
	}
	return nil, explainNoWeights(files)
}

func hasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// numberedSet returns all the shards of member's "-of-N" set, or the first that is absent.
func numberedSet(member string, files map[string]int64) (set []string, absent string) {
	match := numberedShard.FindStringSubmatch(member)
	count, _ := strconv.Atoi(match[3])
	for i := range max(count, 1) + 1 {
		name := fmt.Sprintf("%s%0*d-of-%s.safetensors", match[1], len(match[2]), i, match[3])
		if _, exists := files[name]; exists {
			set = append(set, name)
		} else if i > 0 { // only some vendors count from 0
			return nil, name
		}
	}
	return set, ""
}

const supportedWeights = "Sluice imports safetensors models (bf16, f16, f32, block FP8, mxfp4 or MLX)"

// RefuseFormat returns an error if the name is that of weights in a format other than safetensors.
func RefuseFormat(name string) error {
	var format string
	switch strings.ToLower(path.Ext(name)) {
	case ".gguf":
		format = "GGUF"
	case ".bin", ".pt", ".pth":
		format = "PyTorch"
	default:
		return nil
	}
	return fmt.Errorf("%s is a %s file, and %s: import the model's safetensors release", name, format, supportedWeights)
}

func explainNoWeights(files map[string]int64) error {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if strings.Contains(name, ".safetensors.") && name != index.Name {
			return fmt.Errorf("%s looks like an unfinished download: finish it, then import again", name)
		}
		if err := RefuseFormat(name); err != nil {
			return err
		}
	}
	return errors.New("there is no .safetensors file, and " + supportedWeights +
		": name the folder that holds config.json and the weights, once they have downloaded")
}

// Tensors reads the shards' headers and returns every tensor by name.
func Tensors(ctx context.Context, source Source, shards []string) (map[string]*Tensor, error) {
	headers := make([][]safetensors.Tensor, len(shards))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(headerReaders)
	for i, shard := range shards {
		group.Go(func() (err error) {
			headers[i], err = readHeader(ctx, source, shard)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	tensors := map[string]*Tensor{}
	for i, header := range headers {
		for _, tensor := range header {
			if other, taken := tensors[tensor.Name]; taken {
				return nil, fmt.Errorf("tensor %s is in both %s and %s: download the model again into an empty folder",
					tensor.Name, other.File, shards[i])
			}
			tensors[tensor.Name] = &Tensor{Tensor: tensor, File: shards[i]}
		}
	}
	return tensors, nil
}

func readHeader(ctx context.Context, source Source, name string) ([]safetensors.Tensor, error) {
	damaged := func(cause error) error {
		return fmt.Errorf("%s is incomplete or damaged (%w): download it again", name, cause)
	}
	size := source.Files()[name]
	start, err := readRange(ctx, source, name, 0, min(size, int64(len(lfsPointer))))
	if err != nil {
		return nil, err
	}
	if err := refuseLFSPointer(name, start); err != nil {
		return nil, err
	}
	length, err := safetensors.HeaderLength(start, size)
	if err != nil {
		return nil, damaged(err)
	}
	header, err := readRange(ctx, source, name, safetensors.PrefixBytes, length)
	if err != nil {
		return nil, err
	}
	tensors, err := safetensors.ParseHeader(header, size)
	if err != nil {
		return nil, damaged(err)
	}
	return tensors, nil
}
