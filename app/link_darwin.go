package main

// Wails' file dialogs use UTType, and only its own build command links the framework.

// #cgo LDFLAGS: -framework UniformTypeIdentifiers
import "C"
