package money

import (
	"math/big"
	"testing"
)

func TestParseAmount(t *testing.T) {
	for text, want := range map[string]string{
		"0.08": "0.08", "1": "1.00", "007.500": "7.50", "0.000000001": "0.000000001", "1.0000000000": "1.00", "9223372036": "9223372036.00",
		"-1": "", "1e3": "", "0,08": "", ".5": "", "1.": "", "$1": "", "": "", "0.0000000001": "", "9223372037": "",
	} {
		got, err := ParseAmount(text)
		if (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q gave %s, %v; want %q", text, got, err, want)
		}
	}
}

func TestUnitsNeverRound(t *testing.T) {
	const amount = 8 * Unit / 100
	for decimals, want := range map[int]string{2: "8", 6: "80000", 18: "80000000000000000"} {
		units, err := amount.Units(decimals)
		if err != nil || units.String() != want {
			t.Fatalf("%d decimals gave %s, %v", decimals, units, err)
		}
		if back, err := FromUnits(units, decimals); back != amount || err != nil {
			t.Errorf("%s units came back as %s, %v", units, back, err)
		}
	}
	if units, err := amount.Units(1); err == nil {
		t.Errorf("0.08 was rounded to %s tenths", units)
	}
	if got, err := FromUnits(big.NewInt(1), 18); err == nil {
		t.Errorf("one wei became %s", got)
	}
	if got, fits := Unit.Times(1e10); fits {
		t.Errorf("an overflow gave %s", got)
	}
}

func FuzzParseAmount(f *testing.F) {
	f.Add("0.08")
	f.Add("9223372036.854775807")
	f.Fuzz(func(t *testing.T, text string) {
		amount, err := ParseAmount(text)
		if err != nil {
			return
		}
		want, _ := new(big.Rat).SetString(text)
		got, _ := new(big.Rat).SetString(amount.String())
		if got.Cmp(want) != 0 {
			t.Errorf("%q became %s", text, amount)
		}
	})
}
