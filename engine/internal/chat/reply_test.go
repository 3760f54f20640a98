package chat

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"sluice/engine/generate"
)

func encodeText(t testing.TB, codec *Codec, text string) []int32 {
	t.Helper()
	ids, err := codec.EncodeText(text)
	check(t, err)
	return ids
}

func TestCharactersArriveWhole(t *testing.T) {
	for name := range tokenizerFolders {
		codec := readFolder(t, name).open(t)
		ids := encodeText(t, codec, "🦊日\x00本")
		deltas := stream(codec, user("a"), nil, ids).deltas
		if want := []string{"🦊", "日", "\x00", "本"}; len(ids) < 11 || !slices.Equal(deltas, want) {
			t.Errorf("%s: %d tokens gave %q, want %q", name, len(ids), deltas, want)
		}
		if got := decode(codec, ids[:len(ids)-1]); got != "🦊日\x00\uFFFD" {
			t.Errorf("%s: a reply cut inside a character is %q", name, got)
		}
	}
}

func TestTheFirstTokensOfATextCountAsText(t *testing.T) {
	codec := readFolder(t, "bytelevel").open(t)
	for _, text := range []string{"🦊!", "\n a", "<b>"} {
		reply := codec.NewReply(user("a"), nil, generate.Observer{Text: func(string) {}})
		for i, token := range encodeText(t, codec, text) {
			if reply.Push(token); len(codec.Bytes(token)) > 0 && !reply.IsText(token) {
				t.Errorf("token %d of %q is not text", i, text)
			}
		}
	}
}

func TestStopTextIsNeverStreamed(t *testing.T) {
	for name := range tokenizerFolders {
		codec := readFolder(t, name).open(t)
		ids := encodeText(t, codec, "The quick brown fox jumps")
		for stop, want := range map[string]string{
			"own fox": "The quick br", "The": "", "jumps over": "The quick brown fox jumps", "": "The quick brown fox jumps",
		} {
			request := user("a")
			request.Stop = []string{stop}
			if got := stream(codec, request, nil, ids); got.text() != want || got.stopped == strings.HasSuffix(want, "jumps") {
				t.Errorf("%s: stop %q gave %+v; want %q", name, stop, got, want)
			}
		}
	}
}

func TestOnlyTextIsShown(t *testing.T) {
	codec := readFolder(t, "bytelevel").open(t)
	if got := decode(codec, []int32{turnStart, -1, thinkStart, int32(codec.Size()), 1 << 30, turnEnd}); got != "<think>" {
		t.Errorf("got %q", got)
	}
}

func TestAContinuationKeepsItsLeadingSpace(t *testing.T) {
	decoder := map[string]string{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
	files := readFolder(t, "metaspace")
	for _, files := range []folder{files, files.editTokenizer(t, func(file, _ map[string]any) { file["decoder"] = decoder })} {
		codec := files.open(t)
		ids := encodeText(t, codec, "the fox")
		continued, fresh := stream(codec, &generate.Request{}, nil, ids).text(), stream(codec, user("a"), nil, ids).text()
		if continued != " the fox" || fresh != "the fox" {
			t.Errorf("continued %q, fresh %q", continued, fresh)
		}
	}
}

// cutAtStop is the plain twin of Reply's matching: the stop text that ends first counts, and of those the longest.
func cutAtStop(text string, stops []string) (reply string, stopped bool) {
	for end := range len(text) + 1 {
		start := end
		for _, stop := range stops {
			if strings.HasSuffix(text[:end], stop) {
				start = min(start, end-len(stop))
			}
		}
		if start < end {
			return text[:start], true
		}
	}
	return text, false
}

// replyOf streams a token for each piece.
func replyOf(pieces, stops []string) (deltas []string, stopped bool) {
	table, ids := &pieceTable{}, make([]int32, len(pieces))
	for i, piece := range pieces {
		ids[i] = int32(i)
		_ = table.set(int64(i), piece)
	}
	s := stream(&Codec{vocabulary: &vocabulary{pieces: table}}, &generate.Request{Stop: stops}, nil, ids)
	return s.deltas, s.stopped
}

// checkReply asserts that the deltas are valid, and add up to the same reply as the text in one piece gives.
func checkReply(t *testing.T, pieces, stops []string) {
	t.Helper()
	text := strings.Join(pieces, "")
	if !utf8.ValidString(text) {
		whole, _ := replyOf([]string{text}, nil)
		if strings.ReplaceAll(strings.Join(whole, ""), "\uFFFD", "") != strings.ReplaceAll(string([]rune(text)), "\uFFFD", "") {
			t.Fatalf("%q lost characters: %q", text, whole)
		}
		text = strings.Join(whole, "")
	}
	want, wantStopped := cutAtStop(text, slices.DeleteFunc(slices.Clone(stops), func(s string) bool { return !utf8.ValidString(s) }))
	deltas, stopped := replyOf(pieces, stops)
	invalid := slices.ContainsFunc(deltas, func(delta string) bool { return !utf8.ValidString(delta) })
	if invalid || strings.Join(deltas, "") != want || stopped && !wantStopped {
		t.Fatalf("pieces %q, stops %q: got %q, stopped %v; want %q", pieces, stops, deltas, stopped, want)
	}
}

func TestRepliesDoNotDependOnTokenBoundaries(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []string{"a", "a", "a", "b", "b", "é", "🦊", "\x00", "\xf0\x9f", "\x80"}
	draw := func(most int) string {
		var text strings.Builder
		for range random.IntN(most + 1) {
			text.WriteString(alphabet[random.IntN(len(alphabet))])
		}
		return text.String()
	}
	for range 5000 {
		var pieces []string
		for text := draw(30); text != ""; {
			size := min(random.IntN(6), len(text))
			pieces, text = append(pieces, text[:size]), text[size:]
		}
		checkReply(t, pieces, []string{draw(3) + draw(3), draw(6), draw(8)})
	}
}

func TestOnlyAPossibleStopIsHeldBack(t *testing.T) {
	deltas, _ := replyOf([]string{"xaa", "a", "c", "aa"}, []string{"aab"})
	if want := []string{"x", "a", "aac", "aa"}; !slices.Equal(deltas, want) {
		t.Errorf("got %q, want %q", deltas, want)
	}
}

func FuzzReply(f *testing.F) {
	f.Add("The quick br", "own \xf0\x9f", "\xa6\x8a fox", "own 🦊", "n")
	f.Fuzz(func(t *testing.T, first, second, third, stop, otherStop string) {
		checkReply(t, []string{first, second, third}, []string{stop, otherStop})
	})
}
