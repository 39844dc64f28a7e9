// Serves a folder, and the route /api/items/{id}/secret, as one of Node's frameworks does.
//
//	node site.mjs express|hono|url PORT FOLDER
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { serve } from "@hono/node-server";
import { serveStatic } from "@hono/node-server/serve-static";
import express from "express";
import { Hono } from "hono";

const [framework, port, root] = process.argv.slice(2);
const hostname = "127.0.0.1";
const secret = await readFile(`${root}/api/premium`, "utf8");

const start = {
  express() {
    const app = express();
    app.get("/api/items/:id/secret", (_, res) => res.send(secret));
    app.use(express.static(root));
    app.listen(port, hostname);
  },
  hono() {
    const app = new Hono();
    app.get("/api/items/:id/secret", (c) => c.text(secret));
    app.use(serveStatic({ root }));
    serve({ fetch: app.fetch, port, hostname });
  },
  // No framework: the URL parser that Node's manual shows.
  url() {
    createServer(async (req, res) => {
      try {
        res.end(await readFile(root + new URL(req.url, "http://localhost").pathname));
      } catch {
        res.writeHead(404).end();
      }
    }).listen(port, hostname);
  },
};
start[framework]();
