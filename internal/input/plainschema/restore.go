package plainschema

import (
	"fmt"
	"slices"
)

// Restore turns arguments that follow the plain schema into those of the full one, in place. Properties get
// their own names back, under which they may also be sent. Many hosts send null for an optional property that
// they have no value for, so that null is taken out, unless the full schema gives it a meaning.
func (s *Schema) Restore(arguments map[string]any) error {
	return s.arguments.restore(arguments)
}

func (s *shape) restore(value any) error {
	if s == nil {
		return nil
	}
	switch value := value.(type) {
	case map[string]any:
		if object := s.variant(typeObject); object != nil {
			return object.restore(value)
		}
	case []any:
		array := s.variant(typeArray)
		if array == nil {
			return nil
		}
		for _, item := range value {
			if err := array.items.restore(item); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *variant) restore(object map[string]any) error {
	for name, listed := range v.names {
		value, given := object[listed]
		if !given {
			continue
		}
		if _, twice := object[name]; twice {
			return fmt.Errorf("%s and %s are one field, so give only one", listed, name)
		}
		delete(object, listed)
		object[name] = value
	}
	for name, value := range object {
		property := v.properties.get(name)
		switch {
		case property == nil:
			property = v.others
		case value == nil && !property.nullable && !slices.Contains(v.required, name):
			delete(object, name)
		}
		if err := property.restore(value); err != nil {
			return err
		}
	}
	return nil
}
