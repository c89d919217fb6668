package cloud

// Specs is the part of a Driver that creates and checks what the user stores.
type Specs interface{}
