package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddyagentcommerce/caddy-agent-commerce"
)

// startGateway runs Caddy in this process on a Caddyfile, with env added to the
// environment and its files under dataHome. caddy.Stop stops it.
func startGateway(caddyfile, dataHome string, env map[string]string) error {
	text, err := os.ReadFile(caddyfile)
	if err != nil {
		return fmt.Errorf("%w\nRun this in the repository's root, or name a Caddyfile with --config", err)
	}
	err = os.Setenv("XDG_DATA_HOME", dataHome)
	for name, value := range env {
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err != nil {
		return err
	}
	adapted, _, err := caddyconfig.GetAdapter("caddyfile").Adapt(text, map[string]any{"filename": caddyfile})
	if err != nil {
		return err
	}
	var config caddy.Config
	if err := json.Unmarshal(adapted, &config); err != nil {
		return err
	}

	// Leave alone the port and the files of any real Caddy on this machine.
	config.Admin = &caddy.AdminConfig{Disabled: true, Config: &caddy.ConfigSettings{Persist: new(false)}}
	caddy.DefaultStorage.Path = filepath.Join(dataHome, "caddy")
	if config.Logging == nil {
		quiet := &caddy.CustomLog{BaseLog: caddy.BaseLog{Level: "ERROR"}}
		config.Logging = &caddy.Logging{Logs: map[string]*caddy.CustomLog{caddy.DefaultLoggerName: quiet}}
	}
	return caddy.Run(&config)
}
