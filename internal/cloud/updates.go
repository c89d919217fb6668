package cloud

// Updates is the part of a Driver that an update needs.
type Updates interface{}
