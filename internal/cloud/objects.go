package cloud

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Review collects the problems of one object.
type Review interface {
	// Refuse adds a problem at a path such as spec.tags[a.b/c]. The message is a clause, and the remedy a sentence.
	Refuse(path, message, remedy string)
	// Decode reads the object as Karpenter does. If it returns false, the object has been refused.
	Decode(into any) bool
	// GateIsOff reads a feature gate from a variable of Karpenter's controller. It is false if that is not known.
	GateIsOff(variable, gate string, byDefault bool) bool
}

// TurnGateOn is the remedy for a gate in FEATURE_GATES that is off.
const TurnGateOn = "Turn it on in the Cluster's spec.karpenter.featureGates, or in controller.env if that sets FEATURE_GATES"

// IsQuantity reports whether a figure for the kubelet is a quantity of 0 or more.
func IsQuantity(value string) bool {
	quantity, err := resource.ParseQuantity(value)
	return err == nil && quantity.Sign() >= 0 && strings.IndexAny(value, "+.0123456789") == 0
}

// Drift describes how a provider compares a node with its NodeClass and NodePool. Every field is optional.
type Drift struct {
	// Hash differs between two defaulted classes when the provider's hash does. Without it, any change of the spec counts.
	Hash func(class *unstructured.Unstructured, caBundle string) (string, error)
	// HashAnnotation holds the hash on a NodeClaim. It is set only if Hash returns that very value.
	HashAnnotation string

	// Selectors are the fields of a class's spec that select what a node is compared with, instead of being hashed.
	Selectors []Selector
	// ImageName spells an image term that has no ID as Questions.Images does, or returns "".
	ImageName func(term map[string]any) string
	// ReservationLabel holds the ID of a node's capacity reservation.
	ReservationLabel string

	// TypeLabels returns the labels that follow from the name of an instance type.
	TypeLabels func(instanceType string) map[string]string
	// ImpliedLabel returns the value that a label has on every node of a class whose pool does not require one, or "".
	ImpliedLabel func(class map[string]any, key string) string
}

// Selector is a list of terms in a class's spec. A term has an id, a name or tags.
type Selector struct {
	Field string
	Of    Selectable
}

// Selectable is a kind of resource that a NodeClass selects.
type Selectable int

// The kinds of resource.
const (
	SelectsImages Selectable = iota
	SelectsSubnets
	SelectsSecurityGroups
	SelectsReservations
)
