package journal

import "sync"

// script is the statements of one commit. It is recycled, since they would be a tenth of a sale's garbage.
type script struct {
	statements []Statement
	// args holds all their arguments, and from next on those of the statement to come.
	args []any
	next int
}

var scripts = sync.Pool{New: func() any { return new(script) }}

// add appends a statement. Its arguments are those added since the last one, then its own, then more.
func (s *script) add(statement Statement, more ...any) {
	s.args = append(append(s.args, statement.Args...), more...)
	statement.Args, s.next = s.args[s.next:len(s.args):len(s.args)], len(s.args)
	s.statements = append(s.statements, statement)
}

func (s *script) recycle() {
	clear(s.statements)
	clear(s.args)
	*s = script{statements: s.statements[:0], args: s.args[:0]}
	scripts.Put(s)
}
