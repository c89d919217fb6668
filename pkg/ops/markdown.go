package ops

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const (
	// commentLimit is what GitHub takes in a comment. It counts characters, so counting bytes is on the safe side.
	commentLimit = 65536
	// listLimit keeps a long table or list from pushing out what follows it.
	listLimit = commentLimit / 5
	cutShort  = "\n_This comment is cut short to fit. The command prints all of it without `-o markdown`._\n"
)

// Comment is a pull-request comment. All its texts are plain, and none is taken for Markdown.
type Comment struct {
	// Title names the cluster, and Verdict is the summary or why there is none.
	Title, Verdict string
	// Plan may be nil.
	Plan *Plan
	// Findings come the gravest first.
	Findings []string
	// Report is what changes beside the plan.
	Report string
}

// Markdown returns the verdict and the table first, and the diffs folded.
func (c Comment) Markdown() string {
	m := &markdown{}
	p := cmp.Or(c.Plan, &Plan{})
	m.add(fmt.Sprintf("### %s\n\n**%s**\n", escape(c.Title), escape(c.Verdict)))
	m.table(p.Groups)

	var notes printer
	notes.warnings(p)
	var items []string
	for _, text := range slices.Concat(c.Findings, strings.Split(notes.String(), "\n")) {
		if text != "" {
			items = append(items, "- "+escape(text))
		}
	}
	m.list(items)
	m.code("", "text", p.Forecasts().String(), "", listLimit)

	for _, d := range p.diffs() {
		text := printer{Style: Style{Details: true}}
		text.diff(d.changes)
		m.folded(d.title, signs.ReplaceAllString(text.String(), "$2$1"))
	}
	m.folded("Cloud resources and files", signs.ReplaceAllString(c.Report, "$2$1"))
	if m.cut {
		m.WriteString(cutShort)
	}
	return m.String()
}

// signs finds the sign of a change, which GitHub colours only at the start of a line.
var signs = regexp.MustCompile(`(?m)^([ \t]+)([-+~]) `)

type markdown struct {
	strings.Builder
	cut bool
}

func (m *markdown) room() int { return commentLimit - len(cutShort) - m.Len() }

func (m *markdown) add(text string) { m.WriteString(m.fit(text, m.room())) }

// fit returns as many whole lines of the text as fit.
func (m *markdown) fit(text string, room int) string {
	if len(text) <= room {
		return text
	}
	m.cut = true
	return text[:strings.LastIndexByte(text[:max(0, room)], '\n')+1]
}

func (m *markdown) list(lines []string) {
	if len(lines) > 0 {
		m.add(m.fit("\n"+strings.Join(lines, "\n")+"\n", listLimit))
	}
}

func (m *markdown) table(groups []GroupPlan) {
	listed, unchanged := rows(groups, maxUnchangedRows)
	// The rows that lose nodes are the last to be cut.
	gravity := func(g GroupPlan) int {
		return slices.Index([]bool{g.ReplacesNodes || g.RemovesNodes, g.Action != ActionNone, true}, true)
	}
	var lines []string
	for _, g := range slices.SortedStableFunc(slices.Values(listed), func(a, b GroupPlan) int { return gravity(a) - gravity(b) }) {
		action, color := g.describe()
		if color == red {
			action = "**" + action + "**"
		}
		lines = append(lines, fmt.Sprintf("| %s | %s | %s | %s |", escape(g.Name), action, escape(g.nodes()), escape(strings.Join(g.Reasons, "; "))))
	}
	if len(lines) > 0 {
		m.list(append([]string{"| Group | Action | Nodes | Cause |", "|---|---|---|---|"}, lines...))
	}
	if unchanged > 0 {
		m.add(fmt.Sprintf("\n%d groups are unchanged.\n", unchanged))
	}
}

func (m *markdown) folded(title, text string) {
	m.code("\n<details><summary>"+escape(title)+"</summary>\n", "diff", text, "\n</details>\n", commentLimit)
}

// code adds a block whose fence is longer than any in the text, and always closed.
func (m *markdown) code(before, language, text, after string, limit int) {
	if text = strings.TrimRight(text, "\n"); text == "" {
		return
	}
	fence := "```"
	for strings.Contains(text, fence) {
		fence += fence
	}
	before, after = before+"\n"+fence+language+"\n", fence+"\n"+after
	if text = m.fit(text+"\n", min(limit, m.room()-len(before)-len(after))); text != "" {
		m.WriteString(before + text + after)
	}
}

// markup matches what Markdown, HTML or GitHub would act on within a line.
var markup = regexp.MustCompile("[\\\\`*_\\[\\]<>&|~$#@\r\n]|://|www\\.")

// escape uses character references, which hold in Markdown and in HTML. A word joiner keeps GitHub from making a mention or a link.
func escape(text string) string {
	return markup.ReplaceAllStringFunc(text, func(found string) string {
		switch found {
		case "\r", "\n":
			return " "
		case "@", "#", "://", "www.":
			return found[:1] + "&#8288;" + found[1:]
		}
		return fmt.Sprintf("&#%d;", found[0])
	})
}
