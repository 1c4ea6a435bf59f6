package report

import (
	"bytes"
	_ "embed"
	"slices"
	"text/template"
)

//go:embed chart.svg.tmpl
var chartSource string

var chartTemplate = template.Must(template.New("chart").Parse(chartSource))

// The chart has a panel for each row, in two columns. Sizes are in pixels.
const (
	margin      = 24
	chartHead   = 92
	panelWidth  = 440
	panelHead   = 16
	panelGap    = 44
	barPitch    = 20
	longestBar  = 190
	shortestBar = 1
)

type panel struct {
	X, Y        int
	Name, About string
	Bars        []bar
	Note        string
	NoteY       int
}

type bar struct {
	Y, Width    int
	Name, Value string
	Subject     bool
}

func chart(rows []Row) ([]byte, error) {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r Row) bool { return r.Fleet || r.Permits })
	var panels []panel
	y := chartHead
	for pair := range slices.Chunk(rows, 2) {
		height := 0
		for column, r := range pair {
			p := r.panel()
			p.X, p.Y = margin+column*panelWidth, y
			panels = append(panels, p)
			height = max(height, p.NoteY)
		}
		y += height + panelGap
	}
	var svg bytes.Buffer
	err := chartTemplate.Execute(&svg, struct {
		Width, Height int
		Panels        []panel
	}{2*panelWidth + margin, y - panelGap + margin, panels})
	return svg.Bytes(), err
}

// panel gives the limit as a note, since its bar could flatten all the others.
func (r Row) panel() panel {
	p := panel{Name: r.Name, About: r.About, NoteY: panelHead + barPitch/2}
	if r.Result == nil {
		p.Note = pending
		return p
	}
	fastest := 1.0
	for _, l := range r.Lines {
		if l.Role == Subject || l.Role == Peer {
			fastest = max(fastest, l.Overall().Rate)
		}
	}
	peer, compared := r.best(Peer)
	for _, l := range r.Lines {
		rate := l.Overall().Rate
		switch l.Role {
		case Limit:
			p.Note = "limit, " + l.Name + " in one process: " + number(rate)
			continue
		case Yardstick:
			if r.Purchases {
				p.Note = "for scale, " + l.Name + ": " + number(rate)
			}
			continue
		}
		b := bar{
			Y: panelHead + len(p.Bars)*barPitch, Width: max(shortestBar, int(longestBar*rate/fastest)),
			Name: l.Name, Value: number(rate), Subject: l.Role == Subject,
		}
		if b.Subject && compared {
			b.Value += " (" + times(rate/peer.Overall().Rate) + ")"
		}
		p.Bars = append(p.Bars, b)
	}
	p.NoteY += len(p.Bars) * barPitch
	if p.Note == "" {
		p.NoteY -= barPitch
	}
	return p
}
