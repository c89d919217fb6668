// Package revision lets the rendering of a group be corrected although a new release must replace no node.
// A published group keeps its revision until its nodes are replaced anyway, and the renderer asks a Set which fixes to apply.
package revision

import "slices"

// Number is a revision of the rendering.
type Number int

// First is the revision of all that was published before there were others, and of a group that is rendered as stock kOps would.
const First Number = 1

// Set holds the fixes of one rendering, and remembers which others it was asked for. A nil Set has every fix.
type Set struct {
	number       Number
	more, missed []Fix
}

// At returns the fixes of a revision, and some more.
func At(number Number, more ...Fix) *Set { return &Set{number: number, more: more} }

// Has reports whether to apply a fix. Ask only where the fix would make a difference: each one that is missed costs a further rendering.
func (s *Set) Has(fix Fix) bool {
	if s == nil || fix.Row().Since <= s.number || slices.Contains(s.more, fix) {
		return true
	}
	s.missed = append(s.missed, fix)
	return false
}

// Missed returns the fixes for which Has was false, in the table's order.
func (s *Set) Missed() []Fix { return slices.Compact(slices.Sorted(slices.Values(s.missed))) }

// Forget takes fixes out of Missed.
func (s *Set) Forget(fixes []Fix) {
	s.missed = slices.DeleteFunc(s.missed, func(fix Fix) bool { return slices.Contains(fixes, fix) })
}
