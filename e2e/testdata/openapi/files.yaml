# Operations as FastAPI, GitHub and GitLab describe theirs.
openapi: 3.1.0
info: {title: Files, version: "1"}
paths:
  /items/:
    get:
      operationId: list_items
      parameters:
        - {name: active, in: query, schema: {type: boolean, default: true}}
        - {name: since, in: query, schema: {anyOf: [{type: string, format: date-time}, {type: "null"}]}}
  /files/{file_path}:
    get:
      operationId: read_file
      parameters:
        - {name: file_path, in: path, required: true, schema: {type: string}}
  /ocr:
    post:
      operationId: ocr
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema: {$ref: "#/components/schemas/Body_ocr"}
  /repos/{repo}/contents/{name}:
    get:
      operationId: contents
      parameters:
        - {name: name, in: path, required: true, x-multi-segment: true, schema: {type: string}}
  /projects/{id}/issues:
    get:
      operationId: issues
      parameters:
        - name: id
          in: path
          required: true
          description: The ID or URL-encoded path of the project.
          schema: {type: string}
components:
  schemas:
    Body_ocr:
      type: object
      required: [file]
      properties:
        file: {type: string, contentMediaType: application/octet-stream}
        deskew: {type: boolean}
