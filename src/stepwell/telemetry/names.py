"""Every attribute and metric name. The conventions still change, so names are defined only here."""

SYSTEM = "stepwell"

ERROR_TYPE = "error.type"
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"
PARTITION = "stepwell.partition"
WAIT_REASON = "stepwell.wait.reason"

# Jobs
MESSAGING_SYSTEM = "messaging.system"
OPERATION_NAME = "messaging.operation.name"
OPERATION_TYPE = "messaging.operation.type"
DESTINATION = "messaging.destination.name"
MESSAGE_ID = "messaging.message.id"
BATCH_SIZE = "messaging.batch.message_count"
CLIENT_ID = "messaging.client.id"
WORKER = "messaging.stepwell.worker"
ATTEMPT = "messaging.stepwell.attempt"
WAIT = "messaging.stepwell.wait"
OUTCOME = "messaging.stepwell.outcome"

SENT_MESSAGES = "messaging.client.sent.messages"
CONSUMED_MESSAGES = "messaging.client.consumed.messages"
SEND_DURATION = "messaging.client.operation.duration"
PROCESS_DURATION = "messaging.process.duration"
WAIT_DURATION = "stepwell.job.wait.duration"
JOB_OUTCOMES = "stepwell.job.outcomes"
DISCARDED_JOBS = "stepwell.job.discarded"
STUCK_JOBS = "stepwell.job.stuck"

# The state of the database
SCHEMA = "stepwell.schema"
LAYER = "stepwell.layer"
JOB_STATE = "stepwell.job.state"
TABLE = "db.collection.name"
HOLDER = "stepwell.horizon.holder"
SCOPE = "stepwell.connections.scope"

QUEUE_DEPTH = "stepwell.queue.depth"
QUEUE_OLDEST_AGE = "stepwell.queue.oldest.age"
QUEUE_HELD = "stepwell.queue.held"
QUEUE_UNSERVED = "stepwell.queue.unserved"
TABLE_SIZE = "stepwell.table.size"
TABLE_INDEX_SIZE = "stepwell.table.index.size"
TABLE_DEAD_ROWS = "stepwell.table.dead_rows"
TABLE_VACUUM_AGE = "stepwell.table.vacuum.age"
TABLE_AUTOVACUUM = "stepwell.table.autovacuum"
HORIZON_LAG = "stepwell.horizon.lag"
HORIZON_AGE = "stepwell.horizon.age"
CONNECTIONS_USED = "stepwell.connections.used"
CONNECTIONS_LIMIT = "stepwell.connections.limit"
HISTORY_OVERDUE = "stepwell.history.overdue"
LISTENER_DEAF = "stepwell.listener.deaf"
NODES = "stepwell.nodes"
SCHEMA_VERSION = "stepwell.schema.version"

# Models, tools and runs
GEN_AI_OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
AGENT_NAME = "gen_ai.agent.name"
CONVERSATION_ID = "gen_ai.conversation.id"
REQUEST_MODEL = "gen_ai.request.model"
REQUEST_MAX_TOKENS = "gen_ai.request.max_tokens"
REQUEST_TEMPERATURE = "gen_ai.request.temperature"
REQUEST_SAMPLING = {
    "temperature": REQUEST_TEMPERATURE,
    "top_p": "gen_ai.request.top_p",
    "top_k": "gen_ai.request.top_k",
    "presence_penalty": "gen_ai.request.presence_penalty",
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "seed": "gen_ai.request.seed",
    "stop": "gen_ai.request.stop_sequences",
    "effort": "gen_ai.request.reasoning.level",
}
REQUEST_STREAM = "gen_ai.request.stream"
OUTPUT_TYPE = "gen_ai.output.type"
RESPONSE_ID = "gen_ai.response.id"
RESPONSE_MODEL = "gen_ai.response.model"
FINISH_REASONS = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
TOKEN_TYPE = "gen_ai.token.type"
OPENAI_API_TYPE = "openai.api.type"
TOOL_NAME = "gen_ai.tool.name"
TOOL_TYPE = "gen_ai.tool.type"
TOOL_DESCRIPTION = "gen_ai.tool.description"
TOOL_CALL_ID = "gen_ai.tool.call.id"
RUN_ID = "stepwell.run.id"
RUN_STATE = "stepwell.run.state"
RUN_DURATION = "stepwell.run.duration"
RUN_TURNS = "stepwell.run.turns"
RUN_INPUT_TOKENS = "stepwell.run.input_tokens"
RUN_OUTPUT_TOKENS = "stepwell.run.output_tokens"
RUN_COST = "stepwell.run.cost"
RUN_HANDED_TO = "stepwell.run.handed_to"

# Content, recorded only on request
CAPTURE_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
INPUT_MESSAGES = "gen_ai.input.messages"
OMITTED_MESSAGES = "stepwell.input.omitted_messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"

MODEL_DURATION = "gen_ai.client.operation.duration"
MODEL_FIRST_CHUNK = "gen_ai.client.operation.time_to_first_chunk"
TOKEN_USAGE = "gen_ai.client.token.usage"
AGENT_DURATION = "gen_ai.invoke_agent.duration"
TOOL_DURATION = "gen_ai.execute_tool.duration"
