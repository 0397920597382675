/** A scripted model on 127.0.0.1 that speaks the four APIs of the seven CLIs. */
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text as readText } from "node:stream/consumers";

/** A reply, or a tool call. Only Codex has tools with a namespace, and tools whose input is free text. */
export type Move = string | { tool: string; namespace?: string; input: object | string };
type Event = { type?: string; [key: string]: unknown };

function anthropic(move: Move, id: string): Event[] {
  const isText = typeof move === "string";
  const usage = { input_tokens: 10, output_tokens: 10 };
  const content_block = isText ? { type: "text", text: "" } : { type: "tool_use", id, name: move.tool, input: {} };
  const delta = isText
    ? { type: "text_delta", text: move }
    : { type: "input_json_delta", partial_json: JSON.stringify(move.input) };
  return [
    {
      type: "message_start",
      message: { id: `msg_${id}`, type: "message", role: "assistant", model: "mock", content: [], usage },
    },
    { type: "content_block_start", index: 0, content_block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: isText ? "end_turn" : "tool_use" }, usage },
    { type: "message_stop" },
  ];
}

function responseItem(move: Move, id: string): Event {
  if (typeof move === "string") {
    return { type: "message", id, role: "assistant", content: [{ type: "output_text", text: move }] };
  }
  const call = { call_id: id, name: move.tool, namespace: move.namespace };
  return typeof move.input === "string"
    ? { type: "custom_tool_call", ...call, input: move.input }
    : { type: "function_call", ...call, arguments: JSON.stringify(move.input) };
}

function responses(move: Move, id: string): Event[] {
  return [
    { type: "response.created", response: { id } },
    { type: "response.output_item.done", item: responseItem(move, id) },
    { type: "response.completed", response: { id, usage: { input_tokens: 1, output_tokens: 1, total_tokens: 2 } } },
  ];
}

function chat(move: Move, id: string, isStream: boolean): Event[] {
  const isText = typeof move === "string";
  const call = isText ||
    { index: 0, id, type: "function", function: { name: move.tool, arguments: JSON.stringify(move.input) } };
  const delta = { role: "assistant", ...isText ? { content: move } : { tool_calls: [call] } };
  const head = { id, created: 0, model: "mock", object: "chat.completion.chunk" };
  const usage = { prompt_tokens: 1, completion_tokens: 1, total_tokens: 2 };
  return [
    { ...head, choices: [{ index: 0, [isStream ? "delta" : "message"]: delta, finish_reason: null }] },
    { ...head, usage, choices: [{ index: 0, delta: {}, finish_reason: isText ? "stop" : "tool_calls" }] },
  ];
}

function gemini(move: Move): Event[] {
  const part = typeof move === "string" ? { text: move } : { functionCall: { name: move.tool, args: move.input } };
  return [{
    candidates: [{ index: 0, content: { role: "model", parts: [part] }, finishReason: "STOP" }],
    usageMetadata: { promptTokenCount: 1, candidatesTokenCount: 1, totalTokenCount: 2 },
  }];
}

const APIS = [[/\/messages$/, anthropic], [/\/responses$/, responses], [/\/completions$/, chat], [
  /generateContent/i,
  gemini,
]] as const;

/** A subagent that runs beside its parent needs moves of its own. `sign` is in its requests, and in none of the parent's. */
export interface Subagent {
  sign: RegExp;
  moves: Move[];
}

/** Plays one move per request of the agent's; the last repeats. `heard` holds each request's body. */
export async function startModel(script: Move[], subagent?: Subagent) {
  const heard: string[] = [];
  const heardFromSubagent: string[] = [];
  const server = createServer(async (request, response) => {
    const raw = await readText(request);
    const [, api] = APIS.find(([path]) => path.test(request.url!.split("?")[0]!)) ?? [];
    if (!api || !raw) return response.writeHead(404).end("{}");
    const body = JSON.parse(raw);
    const isAgent = body.tools?.length || body.input?.some((item: Event) => item.tools); // not a title or a summary
    const [moves, log] = subagent?.sign.test(raw) ? [subagent.moves, heardFromSubagent] : [script, heard];
    const move = isAgent ? moves[Math.min(log.push(JSON.stringify(body)), moves.length) - 1]! : "{}";
    const isStream = Boolean(body.stream) || request.url!.includes("stream");
    const events = api(move, `call_${heard.length + heardFromSubagent.length}`, isStream);
    if (!isStream) {
      return response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(events[0]));
    }
    const stream = events.map((event) =>
      `${event.type ? `event: ${event.type}\n` : ""}data: ${JSON.stringify(event)}\n\n`
    );
    response.writeHead(200, { "content-type": "text/event-stream" }).end(
      stream.join("") + (api === chat ? "data: [DONE]\n\n" : ""),
    );
  });
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  const close = () => server.close().closeAllConnections();
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, heard, close };
}
