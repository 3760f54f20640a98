package history

import (
	"slices"
	"strings"
	"testing"
)

func TestSearchFindsWhatPeopleType(t *testing.T) {
	s := fresh(t)
	for title, text := range map[string]string{
		"1": "Un café à Zürich, in der Straße", "2": "A plain cafe, with SQL_mode on", "3": "Cafe\u0301 in Łódź",
		"4": "明日は東京都のカフェでデータを見る", "5": "ﾃﾞｰﾀ と ＧＰＵ１２", "6": "関東、京都へ。か\u3099っこう", "7": `Say "NEAR" or not: a-b* 🙂`,
		"8": "Привет, 서울에서", "9": "GPUを使う",
	} {
		s.answer(Question{Conversation: Conversation{Title: "#" + title + "#"}, Text: text}, "")
	}
	for query, want := range map[string]string{
		"cafe": "123", "CAFÉ": "123", "cafe\u0301": "123", "ca": "123", "ｃａｆｅ": "123", "afe": "", "zurich cafe": "1", "strasse": "1", "lodz": "3",
		"mode": "2", "sql_mo": "2", "plain zurich": "",
		"東": "46", "東京": "4", "東京都": "4", "京都": "46", "京東": "", "データ": "45", "ﾃﾞｰﾀ": "45", "テータ": "", "がっこう": "6", "東京　カフェ": "4",
		"gpu": "59", "gpu12": "5", "gpuを": "9", "привет": "8", "서울": "8", "🙂": "7",
		`"near`: "7", "NEAR(": "7", "OR": "7", "cafe OR say": "", "cafe NOT plain": "", "-say": "7", "^say": "7", "words:say": "", "a-b*": "7",
		`"`: "", "*": "", "%": "", "¶": "", "\x00": "", "\xff": "", "'; --": "", strings.Repeat("say ", 1e5): "7",
	} {
		titles := s.titles(query)
		slices.Sort(titles)
		if got := strings.ReplaceAll(strings.Join(titles, ""), "#", ""); got != want {
			t.Errorf("%.20q found %q, want %q", query, got, want)
		}
	}
}

func TestAMatchComesWithItsPlace(t *testing.T) {
	s := fresh(t)
	far := strings.Repeat("Ünrelated ＷＯＲＤＳ decafé. ", 500)
	thread := s.answer(Question{Text: "Gates", Attachments: []Attachment{{Name: "plan.txt", Text: "At the\nweir."}}}, far+"The Café opens. "+far)
	c := thread.Conversation
	c.Title = "Renamed"
	check(s.Update(t.Context(), c))
	c.Title = "Timetable gates"
	check(s.Update(t.Context(), c))
	for query, want := range map[string][2]string{
		"cafe":  {thread.Turns[1].ID, "…ＷＯＲＤＳ decafé. The Café opens. Ünrelated"},
		"gates": {thread.Turns[0].ID, "Gates"},
		"weir":  {thread.Turns[0].ID, "plan.txt: At the weir."},
		"plan":  {thread.Turns[0].ID, "plan.txt"},
		"time":  {"", ""},
	} {
		got := must(s.List(t.Context(), query, 0, 10))
		if len(got) != 1 || got[0].MessageID != want[0] || !strings.HasPrefix(got[0].Snippet, want[1]) || len([]rune(got[0].Snippet)) > 130 {
			t.Errorf("%q gave %+v, want %q", query, got, want)
		}
	}
	if s.titles("renamed") != nil {
		t.Error("an old title is still found")
	}
}
