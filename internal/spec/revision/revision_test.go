package revision

import (
	"slices"
	"testing"
)

func TestEveryFixIsDescribed(t *testing.T) {
	for fix, row := range table {
		if row.Since <= First || row.Since > Latest || row.Fault == "" || row.Cause == "" {
			t.Errorf("fix %d has the row %+v", fix, row)
		}
	}
}

func TestSet(t *testing.T) {
	var all *Set
	if !all.Has(SizeFloor) || !At(Latest).Has(SizeFloor) {
		t.Error("the newest rendering lacks a fix")
	}
	s := At(First, HugePages)
	if s.Has(SizeFloor) || !s.Has(HugePages) || s.Has(FreeResources) || s.Has(SizeFloor) {
		t.Error("want only the fix that was added")
	}
	if got := s.Missed(); !slices.Equal(got, []Fix{FreeResources, SizeFloor}) {
		t.Errorf("missed %v", got)
	}
}
