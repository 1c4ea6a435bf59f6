package report

import (
	"slices"
	"strings"
)

// Summary sets the subjects of each lock row beside the best peer and the target.
// It is empty if there is no such row.
func Summary(rows []Row) string {
	head := []string{"row", "workload", "sections/s", "best peer", "its sections/s", "ratio", "target", "of the limit", "verdict"}
	return summary(rows, false, head, "llrlrrrrl", func(r Row, subject Line) []string {
		about, ofLimit := r.About, none
		if subject.Name != "tierlock" {
			about += ", " + subject.Name
		}
		if limit, ok := r.best(Limit); ok {
			ofLimit = percent(subject.Overall().Rate / limit.Overall().Rate)
		}
		return slices.Concat([]string{about}, r.againstPeer(subject), []string{ofLimit})
	})
}

// Purchases is the Summary of the purchase rows, which have the yardstick as a second target.
func Purchases(rows []Row) string {
	head := []string{"row", "way", "purchases/s", "best peer", "its purchases/s", "ratio", "target",
		"of the yardstick", "target", "least share", "verdict"}
	return summary(rows, true, head, "llrlrrrrrrl", func(r Row, subject Line) []string {
		o, ofYardstick := subject.Overall(), none
		if yardstick, ok := r.best(Yardstick); ok {
			ofYardstick = times(o.Rate / yardstick.Overall().Rate)
		}
		return slices.Concat([]string{subject.Name}, r.againstPeer(subject),
			[]string{ofYardstick, target(r.Target.OfYardstick), percent(o.Share)})
	})
}

// summary has a line for each subject: the row's name, the cells from middle, and the verdict.
func summary(rows []Row, purchases bool, head []string, align string, middle func(Row, Line) []string) string {
	cells := [][]string{head}
	for _, r := range rows {
		switch {
		case r.Purchases != purchases, r.Fleet, r.Permits:
		case r.Result == nil:
			cells = append(cells, append([]string{r.Name}, slices.Repeat([]string{pending}, len(head)-1)...))
		default:
			for _, l := range r.Lines {
				if l.Role == Subject {
					cells = append(cells, slices.Concat([]string{r.Name}, middle(r, l), []string{r.verdict(l)}))
				}
			}
		}
	}
	if len(cells) == 1 {
		return ""
	}
	return table(cells, align)
}

// againstPeer has the subject's rate, the best peer, its rate, their ratio and the target.
func (r Row) againstPeer(subject Line) []string {
	rate := subject.Overall().Rate
	peer, ok := r.best(Peer)
	if !ok {
		return []string{number(rate), none, none, none, target(r.Target.Ratio)}
	}
	its := peer.Overall().Rate
	return []string{number(rate), peer.Name, number(its), times(rate / its), target(r.Target.Ratio)}
}

func (r Row) verdict(subject Line) string {
	peer, ok := r.best(Peer)
	if !ok {
		return none
	}
	if missed := r.misses(subject.Overall(), peer); len(missed) > 0 {
		return "missed: " + strings.Join(missed, ", ")
	}
	if r.Target == (Target{}) {
		return none
	}
	return "met"
}

func target(ratio float64) string {
	if ratio == 0 {
		return none
	}
	return times(ratio)
}
