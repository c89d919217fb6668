package cloud

// Objects is the part of a Driver that knows the cloud's NodeClass: its fields, its limits and its drift.
type Objects interface{}
