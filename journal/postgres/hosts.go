package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// This file chooses among the hosts of a connection string. After a failover, the old primary
// can come back and take writes too. Each promotion begins a higher timeline, which tells the two apart.

// timelineQuery reads a primary's timeline from the name of its WAL file, since its control file lags until a checkpoint.
const timelineQuery = `SELECT CASE WHEN pg_is_in_recovery() THEN (SELECT timeline_id FROM pg_control_checkpoint())
	ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END`

// host is one of the servers that a connection string lists.
type host struct {
	// config reaches this server alone.
	config *pgx.ConnConfig
	// timeline is 0 if the server cannot be reached, or does not say.
	timeline int
	writable bool
}

// splitHosts returns the listed hosts, in order. pgx has an entry for each way to reach one: with TLS, and without.
func splitHosts(config *pgx.ConnConfig) []host {
	first := &pgconn.FallbackConfig{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}
	var hosts []host
	for _, way := range append([]*pgconn.FallbackConfig{first}, config.Fallbacks...) {
		at := slices.IndexFunc(hosts, func(h host) bool { return h.config.Host == way.Host && h.config.Port == way.Port })
		if at >= 0 {
			hosts[at].config.Fallbacks = append(hosts[at].config.Fallbacks, way)
			continue
		}
		alone := config.Copy()
		alone.Host = way.Host
		alone.Port = way.Port
		alone.TLSConfig = way.TLSConfig
		alone.Fallbacks = nil
		hosts = append(hosts, host{config: alone})
	}
	return hosts
}

// survey asks all hosts at once, and returns the highest timeline among them.
func survey(ctx context.Context, hosts []host) (newest int) {
	var asking sync.WaitGroup
	for i := range hosts {
		asking.Go(func() { hosts[i].ask(ctx) })
	}
	asking.Wait()
	for _, h := range hosts {
		newest = max(newest, h.timeline)
	}
	return newest
}

// ask leaves what it cannot find out at zero. Connecting in earnest reports the cause.
func (h *host) ask(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, h.config.ConnectTimeout)
	defer cancel()
	config := h.config.Copy()
	config.ValidateConnect = nil // a standby may know of a promotion too
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return
	}
	defer func() { _ = conn.Close(ctx) }()
	_ = conn.QueryRow(ctx, "SELECT NOT current_setting('transaction_read_only')::bool").Scan(&h.writable)
	_ = conn.QueryRow(ctx, timelineQuery).Scan(&h.timeline)
}

// findPrimary returns the host that takes writes and that no other has replaced.
func findPrimary(ctx context.Context, config *pgx.ConnConfig) (host, error) {
	hosts := splitHosts(config)
	if len(hosts) == 1 {
		return hosts[0], nil
	}
	newest := survey(ctx, hosts)
	var replaced error
	for _, h := range hosts {
		if h.writable && h.timeline == newest {
			return h, nil
		}
		if h.writable {
			replaced = fmt.Errorf("%s is a former primary: it is on timeline %d, and another host is on %d", place(h.config), h.timeline, newest)
		}
	}
	if replaced != nil {
		return host{}, replaced
	}
	// This fails with each host's own reason, unless one has come up in the meantime.
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return host{}, err
	}
	_ = conn.Close(ctx)
	return host{}, errors.New("no host took writes when asked")
}
