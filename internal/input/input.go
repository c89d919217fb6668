// Package input reads spec files as people save them, and refuses what kOps would silently misread.
//
// A file is decoded to text (files.go), parsed with its line numbers (parse.go),
// checked against the Go type of its kind and version (value.go), and only then handed to kOps's codecs (object.go).
package input

import (
	"context"
	"fmt"
	"io"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// The limits on input. docs/reference/spec-files.md states them.
const (
	// MaxGroups is the most InstanceGroups that one run reads.
	MaxGroups = 2000

	maxFileSize  = 16 << 20
	maxDocuments = 10_000
	maxEntries   = 500_000
	maxDepth     = 100
	// A file may be this large once its aliases are written out.
	maxExpandedNodes = 300_000
	maxExpandedSize  = 2 * maxFileSize
	// kOps's codecs take about 2 KiB for each value of the object in hand.
	maxObjectValues = 50_000
	// maxLabels bounds each list of labels or taints. Checking one takes time by the square of its length.
	maxLabels = 200
	maxErrors = 200
)

// clusterLabelField is the path of the label that ties an object to its cluster.
const clusterLabelField = "metadata.labels[" + kops.LabelClusterName + "]"

// Specs holds the objects of one cluster, each list in the order of the files.
type Specs struct {
	// ClusterName is the Cluster's name, or else the one in the labels of the other objects. It may be empty.
	ClusterName string
	ops.Objects
	// Findings are the warnings about the files themselves. The caller reports them.
	Findings finding.List

	objects []*object
}

// Len counts the objects of all kinds.
func (s *Specs) Len() int { return len(s.objects) }

// Load reads the objects of one cluster from files, folders, URLs and "-", which stands for stdin.
// An object without a cluster label joins that cluster. For bad input the error is a finding.List.
func Load(ctx context.Context, paths []string, stdin io.Reader) (*Specs, error) {
	l := &loader{}
	l.readPaths(ctx, paths, stdin)
	return l.oneCluster()
}

// Parse is Load for the contents of one file.
func Parse(name string, data []byte) (*Specs, error) {
	l := &loader{}
	l.readFile(name, data)
	return l.oneCluster()
}

// LoadAll is Load for commands that write to the state store. The files may describe several clusters,
// so each kOps object must name its own. The first Specs gets the Findings.
func LoadAll(ctx context.Context, paths []string, stdin io.Reader) ([]*Specs, error) {
	l := &loader{}
	l.readPaths(ctx, paths, stdin)
	l.decodeAll()

	var all []*Specs
	for _, o := range l.kopsObjects() {
		name := o.clusterName()
		if name == "" {
			l.objectError(o, clusterLabelField, "the label is missing", "Set it to the name of the cluster")
			continue
		}
		i := slices.IndexFunc(all, func(s *Specs) bool { return s.ClusterName == name })
		if i < 0 {
			i, all = len(all), append(all, &Specs{ClusterName: name})
		}
		l.add(all[i], o)
	}
	for _, o := range l.objects {
		if o.isKops() {
			continue
		}
		if len(all) != 1 {
			l.objectError(o, "", "it is not a kOps object, so it can only be an additional object of a cluster",
				"Pass it with the objects of exactly one cluster")
			continue
		}
		l.add(all[0], o)
	}
	if err := l.finish(); err != nil {
		return nil, err
	}
	all[0].Findings = l.findings
	return all, nil
}

// loader collects the objects and findings of one run.
type loader struct {
	objects  []*object
	findings finding.List

	files, empty              []string
	documents, groups, errors int
	// stopped is set once a limit is passed. Nothing more is read or reported.
	stopped bool
	seen    map[string]*object
}

func (l *loader) oneCluster() (*Specs, error) {
	l.decodeAll()
	specs := &Specs{}
	for _, o := range l.kopsObjects() {
		if specs.ClusterName == "" {
			specs.ClusterName = o.clusterName()
		}
	}
	if i := slices.IndexFunc(l.objects, (*object).isCluster); i >= 0 {
		specs.ClusterName = l.objects[i].name
	}

	for _, o := range l.objects {
		switch name := o.clusterName(); {
		case !o.isKops() || name == specs.ClusterName:
		case o.isCluster():
			l.objectError(o, "metadata.name", fmt.Sprintf("the input already holds Cluster %q", specs.ClusterName), "Pass one cluster at a time")
			continue
		case name == "":
			if meta, ok := o.value.(metav1.Object); ok {
				meta.SetLabels(labels.Merge(meta.GetLabels(), labels.Set{kops.LabelClusterName: specs.ClusterName}))
			}
		default:
			l.objectError(o, clusterLabelField, fmt.Sprintf("it names cluster %q, but the input describes %q", name, specs.ClusterName),
				"Correct the label, or pass one cluster at a time")
			continue
		}
		l.add(specs, o)
	}
	if err := l.finish(); err != nil {
		return nil, err
	}
	specs.Findings = l.findings
	return specs, nil
}

func (l *loader) kopsObjects() []*object {
	return slices.DeleteFunc(slices.Clone(l.objects), func(o *object) bool { return !o.isKops() })
}

// add puts the object into specs, unless it repeats another.
func (l *loader) add(specs *Specs, o *object) {
	if o.name != "" && o.kind != kindSSHCredential {
		key := fmt.Sprintf("%q", []string{specs.ClusterName, o.group, o.kind, o.namespace, o.name})
		if first := l.seen[key]; first != nil {
			l.objectError(o, "metadata.name", fmt.Sprintf("duplicate of the %s at %s:%d", o.kind, first.file, first.line("metadata.name")),
				"Rename or remove one of them")
			return
		}
		if l.seen == nil {
			l.seen = map[string]*object{}
		}
		l.seen[key] = o
	}

	specs.objects = append(specs.objects, o)
	switch v := o.value.(type) {
	case *kops.Cluster:
		specs.Cluster = v
	case *kops.InstanceGroup:
		specs.Groups = append(specs.Groups, v)
	case *kops.SSHCredential:
		specs.SSHCredentials = append(specs.SSHCredentials, v)
	case *unstructured.Unstructured:
		specs.Additional = append(specs.Additional, v)
	}
}

func (l *loader) finish() error {
	if len(l.objects) == 0 && l.errors == 0 {
		empty := finding.Finding{Cause: "the input holds no object", Remedy: "Pass a file with a Cluster or an InstanceGroup"}
		if len(l.files) == 1 {
			empty.File = l.files[0]
		}
		l.error(empty)
	} else {
		for _, name := range l.empty {
			l.findings = append(l.findings, finding.Finding{Severity: finding.Warning, File: name, Cause: "the file holds no object", Remedy: "Restore its contents, or remove it"})
		}
	}
	return l.findings.Sorted().Err()
}

func (l *loader) error(f finding.Finding) {
	if l.errors++; l.errors > maxErrors {
		l.refuse(finding.Finding{Cause: fmt.Sprintf("stopped after %d errors", maxErrors), Remedy: "Mend these and run again"})
	}
	if !l.stopped {
		f.Severity = finding.Error
		l.findings = append(l.findings, f)
	}
}

// refuse reports that a limit is passed, and stops the run.
func (l *loader) refuse(f finding.Finding) {
	if !l.stopped {
		f.Severity = finding.Error
		l.findings = append(l.findings, f)
		l.errors++
		l.stopped = true
	}
}

func (l *loader) objectError(o *object, field, cause, remedy string) {
	l.error(finding.Finding{Object: o.id(), Field: field, File: o.file, Line: o.line(field), Cause: cause, Remedy: remedy})
}
