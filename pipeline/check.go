package pipeline

// Checked returns a check that passes with the detail if err is nil, and otherwise fails with
// err and the remedy.
func Checked(name, detail string, err error, remedy string) Check {
	if err != nil {
		return Check{Name: name, Result: Fail, Detail: err.Error(), Remedy: remedy}
	}
	return Check{Name: name, Result: Pass, Detail: detail}
}
