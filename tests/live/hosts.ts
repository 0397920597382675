/** The seven CLIs: their pinned versions, and how each is pointed at the scripted model with no account. */

export interface Host {
  name: string;
  version: string;
  /** The program, under node_modules, if it is not in .bin by the host's name. */
  program?: string;
  /** The host's own tool call for a shell command. */
  shell(command: string): { tool: string; input: object };
  env(url: string): Record<string, string>;
  /** Files under HOME. None registers a hook: `install` does that. */
  files(url: string, project: string): Record<string, string | object>;
  args: string[];
}

const KEY = "a-dummy-key-for-the-scripted-model";
const QUIET = {
  general: { enableAutoUpdate: false },
  privacy: { usageStatisticsEnabled: false },
  telemetry: { enabled: false },
};

export const HOSTS: Record<string, Host> = {
  claude: {
    name: "@anthropic-ai/claude-code",
    version: "2.1.358",
    shell: (command) => ({ tool: "Bash", input: { command, description: "Run it" } }),
    env: (url) => ({
      ANTHROPIC_API_KEY: KEY,
      ANTHROPIC_BASE_URL: url,
      CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
      DISABLE_AUTOUPDATER: "1",
    }),
    files: (_, project) => ({
      ".claude.json": {
        hasCompletedOnboarding: true,
        theme: "dark",
        customApiKeyResponses: { approved: [KEY.slice(-20)] },
        projects: { [project]: { hasTrustDialogAccepted: true } },
      },
      ".claude/settings.json": { permissions: { defaultMode: "default", allow: ["Bash", "Edit", "Write", "Read"] } },
    }),
    args: ["-p"],
  },
  codex: {
    name: "@openai/codex",
    version: "0.177.3",
    shell: (cmd) => ({ tool: "exec_command", input: { cmd } }),
    env: () => ({ MOCK_API_KEY: KEY }),
    files: (url, project) => ({
      ".codex/config.toml": `model = "mock"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
features = { plugins = false, apps = false }
model_providers.mock = { name = "mock", base_url = "${url}/v1", env_key = "MOCK_API_KEY", wire_api = "responses" }
projects.${JSON.stringify(project)}.trust_level = "trusted"
`,
    }),
    args: ["exec", "--sandbox", "workspace-write"],
  },
  gemini: {
    name: "@google/gemini-cli",
    version: "0.72.0",
    shell: (command) => ({ tool: "run_shell_command", input: { command } }),
    env: (url) => ({ GEMINI_API_KEY: KEY, GOOGLE_GEMINI_BASE_URL: url }),
    files: (_, project) => ({
      ".gemini/settings.json": {
        ...QUIET,
        security: { auth: { selectedType: "gemini-api-key" } },
        model: { name: "gemini-2.5-flash" },
      },
      ".gemini/trustedFolders.json": { [project]: "TRUST_FOLDER" },
    }),
    args: ["--approval-mode", "yolo", "-p"],
  },
  copilot: {
    name: "@github/copilot",
    version: "1.0.102",
    shell: (command) => ({ tool: "bash", input: { command, description: "Run it" } }),
    env: (url) => ({
      COPILOT_OFFLINE: "true",
      COPILOT_AUTO_UPDATE: "false",
      COPILOT_MODEL: "mock",
      COPILOT_PROVIDER_BASE_URL: `${url}/v1`,
      COPILOT_PROVIDER_API_KEY: KEY,
    }),
    files: (_, project) => ({ ".copilot/config.json": { trustedFolders: [project] } }),
    args: ["--allow-all-tools", "-p"],
  },
  qwen: {
    name: "@qwen-code/qwen-code",
    version: "0.24.4",
    shell: (command) => ({ tool: "run_shell_command", input: { command, is_background: false } }),
    env: (url) => ({ OPENAI_API_KEY: KEY, OPENAI_BASE_URL: `${url}/v1`, OPENAI_MODEL: "mock" }),
    files: () => ({
      ".qwen/settings.json": {
        ...QUIET,
        security: { auth: { selectedType: "openai" } },
        memory: { enableManagedAutoMemory: false },
      },
    }),
    args: ["--approval-mode", "yolo", "-p"],
  },
  pi: {
    name: "@earendil-works/pi-coding-agent",
    version: "1.10.0",
    shell: (command) => ({ tool: "bash", input: { command } }),
    env: () => ({ PI_OFFLINE: "1", PI_TELEMETRY: "0" }),
    files: (url) => ({
      ".pi/agent/models.json": {
        providers: { mock: { baseUrl: `${url}/v1`, api: "openai-completions", apiKey: KEY, models: [{ id: "mock" }] } },
      },
    }),
    args: ["--approve", "--provider", "mock", "--model", "mock", "-p"],
  },
  droid: {
    name: "@factory/cli-linux-x64",
    version: "0.225.2",
    program: "@factory/cli-linux-x64/bin/droid",
    shell: (command) => ({
      tool: "Execute",
      input: { command, riskLevel: "low", riskLevelReason: "a test", summary: "Run it" },
    }),
    env: () => ({ FACTORY_DROID_AUTO_UPDATE_ENABLED: "false" }),
    files: (url) => ({
      ".factory/settings.json": {
        cloudSessionSync: false,
        customModels: [{
          model: "mock",
          displayName: "mock",
          baseUrl: `${url}/v1`,
          apiKey: KEY,
          provider: "generic-chat-completion-api",
        }],
      },
    }),
    args: ["exec", "--auto", "high", "--model", "custom:mock-0"],
  },
};
