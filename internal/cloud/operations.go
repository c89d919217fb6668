package cloud

// Operations is the part of a Driver that looks after running nodes, and deletes a cluster.
type Operations interface{}
