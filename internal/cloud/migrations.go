package cloud

// Migrations is the part of a Driver that converts other kinds of group.
type Migrations interface{}
