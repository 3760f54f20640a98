package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"testing"
)

func stackedCopy(t *testing.T, pack *Pack) (*os.File, *Stacked) {
	file, err := pack.writeStacked(t.Context(), 1<<40)
	check(t, err)
	t.Cleanup(func() { file.Close() })
	stacked, err := pack.OpenStacked(fmt.Sprintf("/dev/fd/%d", file.Fd()))
	check(t, err)
	t.Cleanup(func() { stacked.Close() })
	return file, stacked
}

func TestAStackedCopyHoldsEachPartAsOneTensor(t *testing.T) {
	// Parts below a page, of whole pages, and of pages and a bit; the last need more than one write.
	for _, shape := range [][2]int{{128, 64}, {256, 128}, {448, 320}} {
		config := tiny
		config.Hidden, config.Width, config.Experts = shape[0], shape[1], 7
		pack, _ := mustImport(t, testLibrary(t), newModel(config, BF16).files().write(t), ImportOptions{})
		before := readTree(t, pack.Dir)
		file, stacked := stackedCopy(t, pack)
		if !maps.EqualFunc(before, readTree(t, pack.Dir), bytes.Equal) {
			t.Error("the copy shows in the pack's folder")
		}

		var want []byte
		var readers sync.WaitGroup
		for _, layer := range pack.Experts {
			sizes := layer.PartSizes()
			tensors := make([][]byte, len(sizes))
			for expert := range config.Experts {
				parts := makeParts(sizes)
				check(t, pack.ReadExpert(layer.Layer, expert, parts))
				for i, part := range parts {
					tensors[i] = append(tensors[i], part...)
				}
				for _, slot := range [][][]byte{recordSlot(t, sizes), makeParts(sizes)} {
					readers.Go(func() {
						if err := stacked.ReadExpert(layer.Layer, expert, slot); err != nil || !slices.EqualFunc(slot, parts, bytes.Equal) {
							t.Errorf("%v: expert %d of layer %d differs: %v", shape, expert, layer.Layer, err)
						}
					})
				}
			}
			for _, tensor := range tensors {
				want = append(append(want, tensor...), make([]byte, -len(tensor)&(Alignment-1))...)
			}
		}
		readers.Wait()
		if got, err := io.ReadAll(file); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%v: the file's %d bytes are not the %d of the tensors: %v", shape, len(got), len(want), err)
		}
	}
}

func TestAStackedReadIsChecked(t *testing.T) {
	_, pack := plainPack(t)
	file, stacked := stackedCopy(t, pack)
	layers, _ := pack.stackedLayers()
	last := len(layers[1].sizes) - 1
	_, err := file.WriteAt([]byte("spoilt"), layers[1].starts[last]+layers[1].sizes[last])
	check(t, errors.Join(err, file.Sync()))

	parts := makeParts(layers[1].sizes)
	check(t, stacked.ReadExpert(1, 0, parts))
	wantError(t, stacked.ReadExpert(1, 1, parts), "expert 1 of layer 1", "checksum")
	wantError(t, stacked.ReadExpert(1, tiny.Experts, parts), "has no expert")
}

func TestAStackedCopyThatIsRefusedOrCancelledLeavesNothing(t *testing.T) {
	_, pack := plainPack(t)
	before := readTree(t, pack.Dir)
	_, err := pack.writeStacked(t.Context(), stackedReserve)
	if wantError(t, err, "the disk has 1.0 GiB"); !errors.Is(err, ErrNoRoom) {
		t.Errorf("%v is not ErrNoRoom", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := pack.writeStacked(ctx, 1<<40); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancel gave %v", err)
	}
	if !maps.EqualFunc(before, readTree(t, pack.Dir), bytes.Equal) {
		t.Error("the pack's folder has changed")
	}
}
