package report

import (
	_ "embed"
	"html/template"
	"io"
)

//go:embed report.html.tmpl
var pageSource string

var page = template.Must(template.New("report").Funcs(template.FuncMap{
	"svg":     func(p Plot) template.HTML { return template.HTML(p.SVG) }, // canvas has escaped its text
	"numeric": Table.numeric,
}).Parse(pageSource))

// numeric says whether a column is aligned to the right.
func (t Table) numeric(column int) bool { return t.Rows[0][column].Numeric }

func (r *Report) writeHTML(w io.Writer) error { return page.Execute(w, r.View()) }
